"""Looks into the volume in which the Docker back end keeps an instance's files."""

from tests.support.parts import engine, eventually

FILES_DIR = "/.toolbay/files"


def helpers(instance):
    return engine().api.containers(all=True, filters={"label": f"toolbay.store={instance}"})


def in_store(instance, command):
    """The output of a shell command that runs at the top of the store."""
    helper = eventually(lambda: next((it for it in helpers(instance) if it["State"] == "running"), None))
    made = engine().api.exec_create(helper["Id"], ["sh", "-c", f"cd {FILES_DIR} && {command}"])
    return engine().api.exec_start(made["Id"]).decode()


def entries(instance):
    """Its sandboxes, snapshots and provisional marks, each like `snapshots/KEY`."""
    return set(in_store(instance, "find sandboxes snapshots provisional -mindepth 1 -maxdepth 1").split())


def images_of(instance):
    """The images that were committed for an instance, or that it has tagged for its snapshots."""
    own = engine().api.images(all=True, filters={"label": f"toolbay.instance={instance}"})
    return own + engine().api.images(name=f"toolbay-snapshot-{instance}-base")
