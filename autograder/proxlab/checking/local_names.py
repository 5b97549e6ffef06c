"""Infers which local variable of a reference answer each name in the edits of its mistakes stands for."""

import ast
import hashlib
import symtable
from collections.abc import Iterable, Iterator

from proxlab.checking.source_tokens import CLOSERS, OPENERS, is_name, join_tokens, split_fragment, split_source

Renaming = dict[str, str]  # the local variable by its name in the edits
BEAM_WIDTH = 40
UNUSED_NAME = "Q{}Q"  # an edit may match the start or the end of a name, and is unlikely to match these


class TokenizedAnswer:
    """The normalized tokens of the answer `source`, and the indexes of those that are local variables."""

    def __init__(self, source: str) -> None:
        self.tokens = split_source(source)
        self.local_names = _find_local_names(source)
        self.local_indexes: set[int] = set()
        self.fixed_names: set[str] = set()  # parameters and globals
        depth = 0
        for index, token in enumerate(self.tokens):
            depth += (token in OPENERS) - (token in CLOSERS)
            if not is_name(token) or self.tokens[index - 1] == "." or depth and self.tokens[index + 1] == "=":
                continue
            if token in self.local_names:
                self.local_indexes.add(index)
            else:
                self.fixed_names.add(token)

    def rename_locals(self, renaming: Renaming) -> str:
        """Return the source with the names of the edits. A local variable that `renaming` omits gets an unused name."""
        names = {name: UNUSED_NAME.format(index) for index, name in enumerate(self.ordered_locals)}
        names |= {local_name: name for name, local_name in renaming.items()}
        return join_tokens(
            [names[token] if index in self.local_indexes else token for index, token in enumerate(self.tokens)]
        )

    @property
    def ordered_locals(self) -> list[str]:
        """The local variables in order of first appearance."""
        return list(dict.fromkeys(self.tokens[index] for index in sorted(self.local_indexes)))

    def compute_fingerprint(self) -> str:
        """Return a digest that is equal for answers that differ only in their formatting and local names."""
        source = self.rename_locals({})
        return hashlib.sha256(source.encode()).hexdigest()[:12]

    def infer_renamings(self, fragments: Iterable[str]) -> list[Renaming]:
        """Return the one-to-one renamings under which the most tokens of `fragments` match, by a beam search."""
        patterns = {tuple(split_fragment(fragment)) for fragment in fragments}
        matches = {pattern: list(self._match_pattern(pattern)) for pattern in patterns if pattern}
        scores: dict[frozenset[tuple[str, str]], int] = {frozenset(): 0}
        for pattern in sorted(matches, key=lambda pattern: (len(matches[pattern]), -len(pattern), pattern)):
            extended = dict(scores)
            for pairs, score in scores.items():
                for match in matches[pattern]:
                    merged = pairs | match
                    if len(merged) == len(dict(merged)) == len({local_name for _, local_name in merged}):
                        extended[merged] = max(extended.get(merged, 0), score + len(pattern))
            ranked = sorted(extended, key=lambda pairs: (-extended[pairs], count_renamed(dict(pairs)), sorted(pairs)))
            scores = {pairs: extended[pairs] for pairs in ranked[:BEAM_WIDTH]}
        best_score = max(scores.values())
        return [dict(pairs) for pairs, score in scores.items() if score == best_score]

    def _match_pattern(self, pattern: tuple[str, ...]) -> Iterator[frozenset[tuple[str, str]]]:
        """Yield the pairs of a name and a local variable for each position at which `pattern` can match."""
        for start in range(len(self.tokens) - len(pattern) + 1):
            pairs = set()
            for offset, name in enumerate(pattern):
                token = self.tokens[start + offset]
                if start + offset in self.local_indexes and is_name(name) and name not in self.fixed_names:
                    pairs.add((name, token))
                elif not (token == name or offset == len(pattern) - 1 and token.startswith(name)):
                    break
            else:
                yield frozenset(pairs)


def count_renamed(renaming: Renaming) -> int:
    return sum(name != local_name for name, local_name in renaming.items())


def _find_local_names(source: str) -> set[str]:
    """Return the names in `source` that can be renamed everywhere without a change in behaviour."""
    tree = ast.parse(source)
    local_names, excluded = set[str](), set[str]()
    tables = [symtable.symtable(source, "<answer>", "exec")]
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            is_local = isinstance(table, symtable.Function) and not symbol.is_global()
            (local_names if is_local else excluded).add(symbol.get_name())
    members = [member for node in tree.body for member in (node.body if isinstance(node, ast.ClassDef) else [node])]
    signatures = [member.args for member in members if isinstance(member, ast.FunctionDef)]
    nodes = list(ast.walk(tree))
    keywords = {node.arg for node in nodes if isinstance(node, ast.keyword)}
    for node in nodes:
        if isinstance(node, ast.arguments):
            parameters = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
            is_fixed = node in signatures or node.defaults or node.kwonlyargs
            excluded |= parameters if is_fixed else parameters & keywords
        elif isinstance(node, ast.JoinedStr):
            excluded |= {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        elif isinstance(node, ast.alias):
            excluded.add(node.name.partition(".")[0])
    return set(filter(is_name, local_names - excluded))
