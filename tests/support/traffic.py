"""Small logs and traces, in the shapes that people have."""

import json


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def chat_log(sessions, turns, text=lambda session, number: f"question {number} of {session}", **fields):
    """Each record has its whole history, as a gateway logs it."""
    for session in range(sessions):
        history = []
        for number in range(turns):
            history = [*history, {"role": "user", "content": text(session, number)}]
            yield {
                "session_id": f"s{session}",
                "messages": history,
                "usage": {"completion_tokens": 4},
            } | fields
            history = [*history, {"role": "assistant", "content": f"answer {number}"}]


def trace_row(at_s, input_length=20, output_length=2, **more):
    return {
        "timestamp": round(at_s * 1000),
        "input_length": input_length,
        "output_length": output_length,
    } | more
