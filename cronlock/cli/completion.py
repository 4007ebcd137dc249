"""Corrections to click's shell completion."""

import shlex

from click.shell_completion import BashComplete, CompletionItem, FishComplete, add_completion_class


class _Bash(BashComplete):
    def format_completion(self, item: CompletionItem) -> str:
        # bash inserts the text as it is, so a job's name with a space would become two words.
        value = shlex.quote(item.value) if item.type == "plain" else item.value
        return super().format_completion(CompletionItem(value, item.type))


class _Fish(FishComplete):
    # Without a limit, a summary or a job's name ends at its first comma.
    source_template = FishComplete.source_template.replace('split ","', 'split --max 1 ","')


def correct_completion() -> None:
    add_completion_class(_Bash)
    add_completion_class(_Fish)
