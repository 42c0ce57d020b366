"""Typed method calls between Ray Serve deployments. Errors reach the caller with their original types.

A replica wraps one target object, such as an `Extractor`. The caller passes an unbound method of the
target's class, as in `client.call_method(Extractor.render_still, path, time)`, so mypy checks the arguments
and the result. The method is pickled by reference.
"""

import asyncio
import copy
import logging
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from ray.serve.exceptions import BackPressureError
from ray.serve.handle import DeploymentHandle

from passerby.shared.errors import DeadlineError, OverloadedError, PasserbyError, UnavailableError

Target = TypeVar("Target")
Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")

_STREAM_POLL_SECONDS = 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Failure:
    """An error as a return value. One that Ray raised could not be distinguished from a lost replica."""

    error: PasserbyError


def call_capturing_errors(
    function: Callable[Parameters, Result], /, *args: Parameters.args, **kwargs: Parameters.kwargs
) -> Result | Failure:
    """Return the result of `function`, or its error as a `Failure`. Unexpected errors are logged."""
    try:
        return function(*args, **kwargs)
    except PasserbyError as error:
        return Failure(type(error)(str(error)))
    except Exception as error:
        log.exception("unexpected error in a replica")
        return Failure(PasserbyError(f"the server failed with {type(error).__name__}; its log has the cause"))


@dataclass(frozen=True)
class MethodCall(Generic[Target]):
    """An unbound method and its arguments, which a replica applies to its target."""

    method: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def apply_to(self, target: Target) -> Any:
        """Return the result of the method on `target`, or a `Failure`."""
        return call_capturing_errors(self.method, target, *self.args, **self.kwargs)

    async def stream_from(self, target: Target) -> AsyncGenerator[Any]:
        """Run a generator method on `target` in one worker thread, and yield its items or a `Failure`."""
        items = self.method(target, *self.args, **self.kwargs)
        executor = ThreadPoolExecutor(1)

        def get_next_item() -> Any:
            return call_capturing_errors(lambda: next(items, None))

        try:
            while (item := await asyncio.wrap_future(executor.submit(get_next_item))) is not None:
                yield item
        finally:
            executor.submit(items.close)
            executor.shutdown(wait=False)


class ReplicaClient(Generic[Target]):
    """Calls methods on the target of a deployment. Calls block, so do not make them on an event loop.

    `endpoint` is the handle of a replica method that takes a `MethodCall`, such as `handle.call_method`.
    """

    def __init__(self, endpoint: DeploymentHandle) -> None:
        self._endpoint = endpoint.options(_by_reference=False)  # over gRPC, not Ray's object store
        self._timeout_seconds: float | None = None

    def with_timeout(self, timeout_seconds: float) -> Self:
        """Return a client whose calls raise `DeadlineError` after `timeout_seconds`."""
        client = copy.copy(self)
        client._timeout_seconds = timeout_seconds
        return client

    def call_method(
        self,
        method: Callable[Concatenate[Target, Parameters], Result],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """Return `method(target, *args, **kwargs)`, computed in a replica."""
        return self.send_request(MethodCall(method, args, kwargs))

    def send_request(self, *args: Any) -> Any:
        """Call the endpoint with `args` as they are. This is for endpoints that take no `MethodCall`."""
        with _translate_ray_errors(self._endpoint.deployment_name):
            response = self._endpoint.remote(*args)
            try:
                return _unwrap_result(response.result(timeout_s=self._timeout_seconds))
            except TimeoutError:
                response.cancel()
                raise DeadlineError(
                    f"the call took longer than its deadline of {self._timeout_seconds:g} s"
                ) from None


class ReplicaStreamClient(Generic[Target]):
    """Runs generator methods on the target of a deployment. `endpoint` is `handle.stream_method`."""

    def __init__(self, endpoint: DeploymentHandle) -> None:
        self._endpoint = endpoint.options(_by_reference=False, stream=True)

    def stream_method(
        self,
        method: Callable[Concatenate[Target, Parameters], Generator[Result]],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Generator[Result | None]:
        """Yield the items of `method(target, *args, **kwargs)`, computed in a replica.

        None is yielded for each second without an item, so that the caller can cancel by closing this.
        """
        with _translate_ray_errors(self._endpoint.deployment_name):
            responses = self._endpoint.remote(MethodCall(method, args, kwargs))
            executor = ThreadPoolExecutor(1)
            try:
                while True:
                    next_response = executor.submit(next, responses, None)
                    while not wait([next_response], timeout=_STREAM_POLL_SECONDS).done:
                        yield None
                    if next_response.result() is None:
                        return
                    yield _unwrap_result(next_response.result())
            finally:
                responses.cancel()
                executor.shutdown(wait=False)


@contextmanager
def _translate_ray_errors(deployment_name: str) -> Iterator[None]:
    """Convert the errors of Ray and gRPC to `OverloadedError` or `UnavailableError`."""
    try:
        yield
    except PasserbyError:
        raise
    except BackPressureError as error:
        raise OverloadedError(f"the queue of {deployment_name} is full: try again shortly") from error
    except Exception as error:  # a lost replica raises any of several exception types
        raise UnavailableError(f"{deployment_name} cannot be reached ({type(error).__name__})") from error


def _unwrap_result(result: Any) -> Any:
    """Return `result`, or raise its error if it is a `Failure`."""
    if isinstance(result, Failure):
        raise result.error
    return result
