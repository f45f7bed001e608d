"""What devices cost by the hour, and by the token."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from tuner.core.errors import BadInput
from tuner.core.point import Point
from tuner.devices.names import is_called
from tuner.results.result import OperatingPoint, Result
from tuner.sizing.replica_rates import rate_of_best, stretch_of
from tuner.spec.workload import bounds

Prices = float | Mapping[str, float] | None  # of a device for an hour, for all or by name


def check_names(price: Prices, results: Sequence[Result]) -> None:
    kinds = [result.device.kind for result in results if result.device]
    for name in price if isinstance(price, Mapping) else ():
        if not any(is_called(kind, name) for kind in kinds):
            devices = ", ".join(sorted(set(map(str, kinds))))
            raise BadInput(f"price: no study ran on a '{name}'. They ran on: {devices}.")


def hourly_price(result: Result, price: Prices) -> float | None:
    """Of one device. Where several names fit it, the longest counts."""
    for prices in (price, result.spec.price):
        if isinstance(prices, int | float):
            return prices
        fitting = [name for name in prices or () if result.device and is_called(result.device.kind, name)]
        if prices and fitting:
            return float(prices[max(fitting, key=len)])
    return None


def per_million_tokens(per_hour: float | None, tokens_per_s: float) -> float | None:
    return float(f"{per_hour / (tokens_per_s * 3600) * 1e6:.6g}") if per_hour and tokens_per_s else None


def tokens_per_request(result: Result, point: Point) -> float:
    """The workload's mean, where it sets the lengths. A level's own mean is that of a sample."""
    workload, traffic, stretch = result.workload, result.traffic, stretch_of(result, point.stretch)
    if not (workload.is_pooling or (traffic and traffic.natural_stops)):
        if workload.output_tokens:
            return fmean(bounds(workload.output_tokens))
        if traffic and traffic.output_tokens:
            return stretch.output_tokens if stretch else traffic.output_tokens.mean
    return point.metrics["throughput"] * point.devices / point.metrics["requests_per_s"]


def offered_throughput(result: Result, shown: OperatingPoint) -> float:
    """Tokens a second and device. At a rate, it is what that rate brings, whatever happened to arrive."""
    if not (shown.request_rate and shown.metrics.get("requests_per_s")):
        return shown.metrics["throughput"]
    point = Point(**shown.load.model_dump(), metrics=shown.metrics, devices=shown.devices)
    return shown.request_rate * tokens_per_request(result, point) / shown.devices


def cost_of_best(result: Result, price: Prices) -> float | None:
    """Per million tokens, as `size` counts it: at the rate that a replica is credited with."""
    if own := rate_of_best(result):
        point = own.candidate.point
        tokens_per_s = own.rate * tokens_per_request(result, point) / point.devices
    else:
        tokens_per_s = offered_throughput(result, result.best) if result.best else 0
    return per_million_tokens(hourly_price(result, price), tokens_per_s)
