"""Reference answers that return corrupted values on some or all calls. No such value may make a check raise."""

import ast

from tests.course import corpus

CORRUPTION_SOURCE = """
import pickle, random, traceback, zlib

CORRUPTIONS = [
    lambda v: None, lambda v: "text", lambda v: [], lambda v: {}, lambda v: 1.5, lambda v: [v, [v]],
    lambda v: np.nan * v, lambda v: np.inf + v, lambda v: 1e59 * v, lambda v: 0 * v, lambda v: -v, lambda v: 1.001 * v,
    lambda v: v[..., None], lambda v: v.ravel()[:1], lambda v: v.ravel()[1:], lambda v: np.append(v, v),
]

def corrupt_value(value, rng):
    if isinstance(value, dict) and rng.random() < 0.9:
        key = rng.choice(sorted(value))
        return value | {key: corrupt_value(value[key], rng)}
    if isinstance(value, tuple) or isinstance(value, list) and value and isinstance(value[0], dict):
        target_index = rng.randrange(len(value))
        return [corrupt_value(item, rng) if index == target_index else item for index, item in enumerate(value)]
    try:
        numbers = np.asarray(value.toarray() if hasattr(value, "toarray") else value, float)
    except (TypeError, ValueError):
        numbers = np.zeros(2)
    return rng.choice(CORRUPTIONS)(numbers)

def wrap_answer(answer, seed):
    probability, first_keys = [1, 0.5, 0.2][seed % 3], []

    def should_corrupt(args, options):
        # A function among the arguments cannot be pickled.
        picklable = [None if callable(member) else member for member in [*args, *options.values()]]
        key = zlib.crc32(pickle.dumps([seed, picklable]))
        # The checks may make few calls, so their first is always corrupted. Given cells call the answer before them.
        frames = [frame for frame, _ in traceback.walk_stack(None)]
        if not any(frame.f_globals is globals() and frame.f_code.co_name == "<module>" for frame in frames):
            first_keys[:] = first_keys or [key]
        return key in first_keys or random.Random(key).random() < probability

    def function(*args, **options):
        value = answer(*args, **options)
        return corrupt_value(value, random.Random(seed)) if should_corrupt(args, options) else value

    def wrap_method(name):
        def wrapper(self, *args, **options):
            before = set(vars(self))
            value = getattr(answer, name)(self, *args, **options)
            if not should_corrupt(args, options):
                return value
            for new in vars(self).keys() - before:
                setattr(self, new, corrupt_value(getattr(self, new), random.Random(seed)))
            return value if value is self or value is None else corrupt_value(value, random.Random(seed))
        return wrapper

    if not isinstance(answer, type):
        return function
    public = [name for name, member in vars(answer).items() if callable(member) and not name.startswith("_")]
    return type(answer.__name__, (answer,), {name: wrap_method(name) for name in public})
"""


def create_corrupted_answer(assignment_id, exercise_id, seed):
    """Return the reference answer of `exercise_id`, wrapped to return corrupted values.

    `seed` selects the function or class, the calls and the corruption. For a class, the results of the public
    methods and the attributes that they add are corrupted.
    """
    code = corpus.get_reference_source(assignment_id, exercise_id)
    names = [node.name for node in ast.parse(code).body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    name = names[(seed + seed // 3) % len(names)]
    return f"{code}\n{CORRUPTION_SOURCE}\n{name} = wrap_answer({name}, {seed})"
