"""The full fairness verification of the checks: `python -m tests.course.fairness`. CI runs a subset."""

import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby, product

import click

from proxlab.engine.pool import build_exercise
from tests.course import corpus, mutants


def grade_answers(answers, seed):
    return [
        corpus.grade_answer(corpus.get_spec(answer.assignment_id, seed), answer.exercise_id, answer.code)
        for answer in answers
    ]


def check_corpus(answers, seeds, counts, show=False, map_function=map, self_check_stride=1):
    """Grade `answers` on the checkout's seed and `seeds` others, update `counts`, and yield each violation.

    Every seed must give an answer the same score. The self-check runs on every right answer, and on one wrong answer
    in `self_check_stride`.
    """
    assignments = [list(group) for _, group in groupby(answers, lambda answer: answer.assignment_id)]
    tasks, first_scores = list(product(assignments, [None, *range(seeds)])), {}
    for (group, seed), results in zip(tasks, map_function(grade_answers, *zip(*tasks, strict=True)), strict=True):
        for answer, exercise_result in zip(group, results, strict=True):
            name = f"{answer.exercise_id}/{answer.name}"
            if violation := corpus.find_violation(answer, exercise_result):
                yield f"{name}, seed {seed}: {violation}"
            if first_scores.setdefault(name, exercise_result.score) != exercise_result.score:
                yield f"{name}, seed {seed}: the score {exercise_result.score} differs from {first_scores[name]}"
            if seed is None:
                update_counts(answer, exercise_result, counts[answer.exercise_id])
                exercise_counts = counts[answer.exercise_id]
                if answer.right and (errors := corpus.find_self_check_errors(answer)):
                    yield f"{name} is right, and fails the self-check: {errors}"
                if not answer.right and exercise_counts["wrong"] % self_check_stride == 0:
                    errors = corpus.find_self_check_errors(answer)
                    is_named = any("Likely mistake" in error for error in errors)
                    exercise_counts.update({"self-checked": 1, "warned": int(bool(errors)), "named": int(is_named)})
                for example in corpus.find_misleading_examples(answer, exercise_result):
                    yield f"{name} has an example that does not show its finding: {example}"
                if show and exercise_result.deductions:
                    print(f"\n=== {name}: {exercise_result.score:g}", *exercise_result.deductions, sep="\n\n")
        print(f"Done: {group[0].assignment_id}, seed {'of the checkout' if seed is None else seed}", flush=True)


def update_counts(answer, exercise_result, counts):
    counts["right" if answer.right else "wrong"] += 1
    counts["blind"] += answer.blind
    counts["told their mistake"] += bool(answer.diagnosis) and not corpus.find_violation(answer, exercise_result)
    counts["findings"] += len(exercise_result.deductions)
    counts["with an example"] += sum(bool(deduction.failure.example) for deduction in exercise_result.deductions)


def verify_lists(assignment_id, exercises, seed):
    return [
        problem
        for name in exercises
        for problem in build_exercise(corpus.get_spec(assignment_id, seed), name, has_hints=False).problems
    ]


def check_lists(exercises, seeds, map_function=map):
    """Yield the errors in the mistake lists of `exercises`. `proxlab build` must succeed on each of `seeds`."""
    groups = [
        (name, [exercise_id for _, exercise_id in pairs]) for name, pairs in groupby(exercises, lambda names: names[0])
    ]
    tasks = [(*group, seed) for group in groups for seed in seeds]
    for (_, _, seed), problems in zip(tasks, map_function(verify_lists, *zip(*tasks, strict=True)), strict=True):
        yield from (f"seed {seed}: {problem}" for problem in problems)


def check_mutants(exercises, counts, map_function):
    """Yield each difference between the surviving mutants of `exercises` and the listed survivors."""
    results = map_function(mutants.find_survivors, *zip(*exercises, strict=True))
    for (assignment_id, exercise_id), (tried_lines, surviving_lines) in zip(exercises, results, strict=True):
        counts[exercise_id].update(mutants=len(tried_lines), survivors=len(surviving_lines))
        listed_lines = mutants.get_listed_survivors(assignment_id, exercise_id)
        yield from (
            f"{exercise_id}: this mutant earns every point: {line}" for line in sorted(surviving_lines - listed_lines)
        )
        yield from (
            f"{exercise_id}: this is listed as a survivor, and is none: {line}"
            for line in listed_lines - surviving_lines
        )


@click.command()
@click.argument("only", nargs=-1)
@click.option("--seeds", default=50, help="How many course seeds to try besides the checkout's own.")
@click.option("--skip", multiple=True, type=click.Choice(["lists", "corpus", "mutants"]), help="Leave this part out.")
@click.option("--right-only", is_flag=True, help="Leave out the wrong answers of the corpus.")
@click.option("--jobs", type=int, help="How many processes to use. The default is one for each core.")
@click.option("--show", is_flag=True, help="Print the feedback on each answer.")
def main(only, seeds, skip, right_only, jobs, show):
    """Try the lists of mistakes, the corpus and the mutants, of ONLY these assignments or exercises if named."""
    exercises = [names for names in corpus.EXERCISES if not only or set(names) & set(only)]
    if not exercises:
        raise click.UsageError(f"No assignment or exercise is called {' or '.join(only)}.")
    answers = [
        answer for names in exercises for answer in corpus.load_answers(*names) if answer.right or not right_only
    ]
    counts, violation_count = defaultdict(Counter), 0
    with ProcessPoolExecutor(jobs) as pool:
        stages = {
            "lists": check_lists(exercises, [None, *range(seeds)], pool.map),
            "corpus": check_corpus(answers, seeds, counts, show, pool.map),
            "mutants": check_mutants(exercises, counts, pool.map),
        }
        for stage in (stages[name] for name in stages if name not in skip):
            for violation in stage:
                print("OBJECTION", violation, flush=True)
                violation_count += 1
    for exercise_id, exercise_counts in (counts | {"in all": sum(counts.values(), Counter())}).items():
        print(f"{exercise_id}: " + ", ".join(f"{count} {label}" for label, count in exercise_counts.items()))
    print(f"{violation_count} objections over {seeds + 1} seeds")
    sys.exit(bool(violation_count))


if __name__ == "__main__":
    main()
