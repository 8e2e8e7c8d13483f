"""Olmo 3's calls."""

from lastword.text.calls.python_calls import PythonCalls

_CALLS, _END_OF_CALLS = "<function_calls>", "</function_calls>"


class Olmo(PythonCalls):
    """A line of `name(key="text")` for each call, all between `<function_calls>` and `</function_calls>`."""

    tags = (_CALLS, _END_OF_CALLS)
    openers = (_CALLS,)
    separators, endings = ("\n",), (_END_OF_CALLS, f"\n{_END_OF_CALLS}")

    def is_used_in(self, trial_prompt: str) -> bool:
        return f'{_CALLS}probe(key="probe_value")' in trial_prompt


FORMATS = (Olmo(),)
