"""Each line of input has a client take part in one attempt, in a thread of its own. It adds the
arrays of a file to the weights, and prints how that went."""

import contextlib
import dataclasses
import json
import sys
import threading

import numpy as np

import muster
from muster.federated import Client

printing = threading.Lock()


def take_part(order):
    result = {"name": order["name"]}
    try:
        with Client(order["server"], **order["options"]) as client, np.load(order["file"]) as moves:
            weights = client.start()
            trained = {name: weights[name] + moves[name] for name in moves}
            if order.get("starts_again"):
                with contextlib.suppress(muster.MusterError):
                    client.update(trained, 1)
                client.start()
            clipping = client.update(trained, order["samples"], order["metrics"])
            if order.get("repeats"):
                client.update({name: 2 * one for name, one in trained.items()}, 1)
            result |= {"terms": weights.terms, "spent": client.spent_epsilon}
        result |= {"error": None, "clipping": dataclasses.asdict(clipping)}
    except (muster.MusterError, ValueError) as error:
        result |= {"error": f"{type(error).__name__}: {error}"}
    with printing:
        print(json.dumps(result))


for line in sys.stdin:
    threading.Thread(target=take_part, args=[json.loads(line)], daemon=True).start()
