"""`tercel profile`."""

import argparse
import os

from tercel.cli.output import print_json, say
from tercel.cli.process import note_activity
from tercel.formats.model import read_model
from tercel.profiling.tables import lines
from tercel.tools.feeds import choose_feeds
from tercel.tools.profile import measure, profiled_session


def run(arguments: argparse.Namespace) -> int:
    os.environ.setdefault("TERCEL_LOGGING_SEVERITY", "error")  # the table says all that the fallback warning would
    note_activity(f"profiling {arguments.model}")
    model = read_model(arguments.model)
    feeds = choose_feeds(model, arguments.input, arguments.shape, arguments.signature)
    session = profiled_session(model, arguments.threads, arguments.signature, dict(arguments.option))
    result = measure(model.name, session, feeds, arguments.runs, arguments.warm_up)
    if arguments.json:
        print_json(result)
    else:
        for line in lines(result):
            say(*line)
    return 0
