from trompe.planners import load_planner, make_plan
from trompe.planners.resolve import resolve_request
from trompe.storage.digests import generator


def planned(planner, scene, request, context, seed=0, pspm=None):
    request = resolve_request(scene, request, context, generator(seed, "request"))
    return make_plan(scene, request, context, load_planner(planner), generator(seed), pspm)
