from unittest.mock import Mock

from hypothesis import given
from hypothesis import strategies as st

from proxlab.checking.call_recorder import CallRecorder

CALLS = st.lists(st.tuples(st.lists(st.integers()), st.dictionaries(st.sampled_from(["self", "step"]), st.integers())))


@given(CALLS)
def test_recorder_has_the_attributes_of_a_mock_and_calls_the_function_once(calls):
    function = Mock()
    recorder = CallRecorder(function)
    for args, kwargs in calls:
        assert recorder(*args, **kwargs) is function.return_value
    for name in ("call_count", "called", "call_args", "call_args_list", "mock_calls"):
        assert getattr(recorder, name) == getattr(function, name)
    assert function.call_count == len(calls)
