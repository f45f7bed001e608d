"""What a workload sends, in a few lines."""

from collections.abc import Iterator, Mapping

from tuner.core.metrics import figure
from tuner.core.traffic import POOLING_APIS, Lengths, Stretch, TrafficSummary
from tuner.core.units import duration_text
from tuner.report.phrases import counted

_STRETCH_LABELS = {"typical": "Stretch", "peak": "Peak"}


def traffic_facts(traffic: TrafficSummary) -> list[tuple[str, str]]:
    """Each with its label."""
    facts = [("Sends", _requests(traffic)), ("Lengths", _lengths(traffic))]
    if traffic.most_turns > 1:
        pause = f", {figure(traffic.think_s)} s after the last answer" if traffic.think_s else ""
        turns = f"{figure(traffic.mean_turns)} turns on average and {traffic.most_turns} at most"
        facts.append(("Sessions", f"{turns}, each sent in order{pause}"))
    facts.append(
        ("Shared", f"{traffic.shared_prefix:.0%} of prompt tokens repeat the start of an earlier prompt")
    )
    if traffic.api not in POOLING_APIS:
        facts.append(("Sampling", _sampling(traffic)))
    counted = {"Fields": traffic.fields, "Models": traffic.models, "Ignored": traffic.ignored}
    facts += [(label, _counted(counts)) for label, counts in counted.items() if counts]
    return [*facts, *_about_the_trace(traffic), *(("Note", note) for note in traffic.notes)]


def traffic_lines(traffic: TrafficSummary) -> list[str]:
    return [f"{label + ':':<10}{text}" for label, text in traffic_facts(traffic)]


def throughput_unit(api: str | None) -> str:
    return f"{'input' if api in POOLING_APIS else 'output'} tokens per second"


def _requests(traffic: TrafficSummary) -> str:
    text = "your own text" if traffic.has_text else "made-up text"
    noun = "image" if traffic.images == 1 else "images"
    images = f" and {figure(traffic.images)} {noun} each" if traffic.images else ""
    inputs = f", in {figure(traffic.inputs)} inputs each" if traffic.inputs > 1 else ""
    count = ""
    if traffic.sent and traffic.requests:
        is_all = traffic.sent >= traffic.requests
        count = f"all {traffic.sent:,} " if is_all else f"{traffic.sent:,} of {traffic.requests:,} "
    count, noun = ("1 ", "request") if traffic.requests == 1 else (count, "requests")
    return f"{count}{traffic.api} {noun}, with {text}{inputs}{images}"


def _lengths(traffic: TrafficSummary) -> str:
    def span(lengths: Lengths, way: str) -> str:
        longest = f" on average ({lengths.longest:,} at most)" if lengths.longest != lengths.mean else ""
        return f"{counted(lengths.mean, 'token')} {way}{longest}"

    text = span(traffic.input_tokens, "in")
    text += f", {span(traffic.output_tokens, 'out')}" if traffic.output_tokens else ""
    if traffic.is_estimated:
        text += "; where the file gives none, 4 bytes count as a token"
    if traffic.natural_stops:
        why = "tools, a format or no recorded length"
        return f"{text}; the length is not forced in {traffic.natural_stops:,} that have {why}"
    return text


def _sampling(traffic: TrafficSummary) -> str:
    if traffic.sampling == {"temperature": 0} and not traffic.fields:
        return "greedy, which flatters speculation; `sampling` sets another"
    given = (
        ", ".join(f"{name} {value:g}" for name, value in traffic.sampling.items()) or "the server's defaults"
    )
    return f"as each request states, else {given}" if traffic.fields else given


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in sorted(counts.items()))


def _about_the_trace(traffic: TrafficSummary) -> Iterator[tuple[str, str]]:
    if whole := traffic.trace:
        yield "Trace", f"{duration_text(whole.seconds)} long; {_figures(whole)}"
    for stretch in traffic.stretches:
        if label := _STRETCH_LABELS.get(stretch.name):
            ends = (duration_text(stretch.start_s + seconds) for seconds in (0, stretch.seconds))
            use = "kept to confirm on" if stretch.name == "peak" else "typical, and replayed"
            yield label, f"{' to '.join(ends)}, {use}; {_figures(stretch)}"


def _figures(stretch: Stretch) -> str:
    rate = f"{figure(stretch.rate)} a second"
    rate += f" ({stretch.peak_rate:g} in the busiest)" if stretch.peak_rate > stretch.rate else ""
    lengths = f"{stretch.input_tokens:,} tokens in, {stretch.output_tokens:,} out"
    shared = f", {stretch.shared_prefix:.0%} shared" if stretch.shared_prefix else ""
    return f"{stretch.requests:,} requests, {rate}; {lengths}{shared}"
