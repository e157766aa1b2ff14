def drain(runner, now=0.0):
    """Run it until it has nothing to do, and give each stream's outputs."""
    outputs = {}
    while offer := runner.offer(now):
        for output in offer.run():
            outputs.setdefault(output.stream, []).append(output)
    return outputs
