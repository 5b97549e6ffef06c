"""Mutation testing of the reference answers: operators, constants, signs, dropped calls and swapped names."""

import ast
import copy

from msgspec.structs import replace

from tests.course import corpus

OPERATORS = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Div],
    ast.Div: [ast.Mult],
    ast.Pow: [ast.Mult],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.Lt: [ast.LtE, ast.Gt],
    ast.LtE: [ast.Lt, ast.GtE],
    ast.Gt: [ast.GtE, ast.Lt],
    ast.GtE: [ast.Gt, ast.LtE],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
}
FUNCTIONS = {"min": "max", "max": "min", "minimum": "maximum", "maximum": "minimum", "zeros": "ones", "sum": "mean"}
DROPPED_CALLS = ("abs", "sqrt", "sign", "log", "asarray", "array")
# Names that a student could confuse.
CONFUSABLE_NAMES = [
    {"x", "x_new", "x_prev", "y"},
    {"t", "t_prev"},
    {"beta", "z", "z_prev", "u"},
    {"lam", "rho", "lam1", "lam2"},
    {"L", "L0", "eta"},
    {"f_x", "f_new"},
    {"n", "p"},
    {"eps_abs", "eps_rel"},
    {"r_prim", "r_dual"},
    {"objective", "objective_z"},
    {"matvec", "rmatvec"},
]


def _mutate_node(node, names):
    """Yield the replacements for `node`. A variable is replaced only by one of `names`."""

    def copy_with(**fields):
        changed = copy.copy(node)
        vars(changed).update(fields)
        return changed

    def find_confusable_names(name):
        return sorted(other for group in CONFUSABLE_NAMES if name in group for other in group - {name})

    match node:
        case ast.BinOp() | ast.BoolOp() | ast.AugAssign():
            yield from (copy_with(op=other()) for other in OPERATORS.get(type(node.op), []))
            if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.MatMult):
                yield node.left
        case ast.Compare(ops=[operator]):
            yield from (copy_with(ops=[other()]) for other in OPERATORS.get(type(operator), []))
        case ast.UnaryOp():
            yield node.operand
        case ast.Constant(value=bool()):
            yield copy_with(value=not node.value)
        case ast.Constant(value=int() | float()):
            yield copy_with(value=node.value + 1 if isinstance(node.value, int) else 2 * node.value or 1.0)
        case ast.Constant(value=str()):
            yield from (copy_with(value=other) for other in find_confusable_names(node.value))
        case ast.Attribute(attr=name) if name in FUNCTIONS:
            yield copy_with(attr=FUNCTIONS[name])
        case ast.Name(id=name, ctx=ast.Load()):
            yield from (copy_with(id=other) for other in find_confusable_names(name) if other in names)
            if name in FUNCTIONS:
                yield copy_with(id=FUNCTIONS[name])
        case ast.Call(args=[argument]) if ast.unparse(node.func).split(".")[-1] in DROPPED_CALLS:
            yield argument


class _NodeReplacer(ast.NodeTransformer):
    """Replace the node numbered `index` with `replacement`."""

    def __init__(self, index, replacement):
        self.index, self.replacement = index, replacement

    def visit(self, node):
        return self.replacement if getattr(node, "index", None) == self.index else self.generic_visit(node)


def _iter_functions(parent):
    """Yield the functions of `parent` and the methods of its classes."""
    for node in parent.body:
        if isinstance(node, ast.FunctionDef):
            yield node
        elif isinstance(node, ast.ClassDef):
            yield from _iter_functions(node)


def _list_executable_nodes(node):
    """Return the nodes under `node`, except those of annotations, which have no effect."""
    annotations = (getattr(child, field, None) for child in ast.walk(node) for field in ("annotation", "returns"))
    annotation_nodes = {child for annotation in annotations if annotation for child in ast.walk(annotation)}
    return [child for child in ast.walk(node) if child not in annotation_nodes]


def generate_mutants(source):
    """Return the code of each mutant of `source`, keyed by its first changed line."""
    tree = ast.parse(source)
    for index, node in enumerate(ast.walk(tree)):
        node.index = index
    original = ast.unparse(tree).splitlines()
    mutants = {}
    for function in _iter_functions(tree):
        names = {getattr(node, "id", getattr(node, "arg", None)) for node in ast.walk(function)}
        for node in (node for statement in function.body for node in _list_executable_nodes(statement)):
            for replacement in _mutate_node(node, names):
                code = ast.unparse(_NodeReplacer(node.index, replacement).visit(copy.deepcopy(tree)))
                if changed := [
                    line
                    for line, original_line in zip(code.splitlines(), original, strict=True)
                    if line != original_line
                ]:
                    mutants.setdefault(changed[0].strip(), code)
    return mutants


def find_survivors(assignment_id, exercise_id, stride=1):
    """Grade one in `stride` mutants, and return the keys of those graded and of those with a full score.

    Many mutants never terminate, so the timeout is short.
    """
    spec = corpus.get_spec(assignment_id)
    spec = replace(spec, setup=replace(spec.setup, limits=replace(spec.setup.limits, step_seconds=1)))
    sampled_mutants = dict(
        list(generate_mutants(corpus.get_reference_source(assignment_id, exercise_id)).items())[::stride]
    )
    assert not corpus.grade_answer(
        spec, exercise_id, corpus.get_reference_source(assignment_id, exercise_id)
    ).deductions
    return set(sampled_mutants), {
        line for line, code in sampled_mutants.items() if not corpus.grade_answer(spec, exercise_id, code).deductions
    }


def get_listed_survivors(assignment_id, exercise_id):
    """Return the survivors that the corpus lists, each under a reason why it satisfies the contract."""
    return {
        line
        for lines in corpus.load_entries(assignment_id, exercise_id).get("survivors", {}).values()
        for line in lines
    }
