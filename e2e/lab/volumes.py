"""The lab's default StorageClass: each claim gets an XFS file system of the size it asks for."""

import json
import string
import subprocess
import sys
from pathlib import Path
from typing import Any

Manifest = dict[str, Any]

ROOT = Path(sys.argv[1])
SMALLEST_XFS = 300 * 2**20
UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}


def sh(*argv: object, stdin: str | None = None) -> str:
    words = [str(word) for word in argv]
    return subprocess.run(words, input=stdin, text=True, check=True, stdout=subprocess.PIPE).stdout


def create(api_version: str, kind: str, **fields: object) -> None:
    manifest = {"apiVersion": api_version, "kind": kind, **fields}
    sh("kubectl", "create", "--validate=false", "-f", "-", stdin=json.dumps(manifest))


def size_of(quantity: str) -> int:
    number = quantity.rstrip(string.ascii_letters)
    return max(int(float(number) * UNITS[quantity[len(number) :]]), SMALLEST_XFS)


def provision(claim: Manifest, name: str, node: str, size: str) -> None:
    disk, mount = ROOT / f"{name}.img", ROOT / name
    if mount.is_mount():
        return
    mount.mkdir(exist_ok=True)
    sh("truncate", "-s", size_of(size), disk)
    sh("mkfs.xfs", "-qf", disk)
    sh("mount", "-o", "loop", disk, mount)
    on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    spec = {
        "storageClassName": "lab",
        "capacity": {"storage": size},
        "accessModes": claim["spec"]["accessModes"],
        "claimRef": {key: claim["metadata"][key] for key in ("name", "namespace", "uid")},
        "local": {"path": str(mount)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
    }
    create("v1", "PersistentVolume", metadata={"name": name}, spec=spec)


def expand(claim: Manifest, name: str, size: str) -> None:
    device = sh("findmnt", "-fno", "SOURCE", ROOT / name).strip()
    sh("truncate", "-s", size_of(size), ROOT / f"{name}.img")
    sh("losetup", "-c", device)
    sh("xfs_growfs", ROOT / name)
    capacity = {"capacity": {"storage": size}}
    sh("kubectl", "patch", "pv", name, "-p", json.dumps({"spec": capacity}))
    which = ["pvc", claim["metadata"]["name"], "-n", claim["metadata"]["namespace"]]
    sh("kubectl", "patch", *which, "--subresource=status", "-p", json.dumps({"status": capacity}))


def reconcile(claim: Manifest) -> None:
    name, status = "pvc-" + claim["metadata"]["uid"], claim["status"]
    size = claim["spec"]["resources"]["requests"]["storage"]
    node = claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/selected-node")
    if status["phase"] == "Pending" and node:
        provision(claim, name, node, size)
    elif status["phase"] == "Bound" and size_of(size) > size_of(status["capacity"]["storage"]):
        expand(claim, name, size)


def watch_claims() -> None:
    command = ["kubectl", "get", "pvc", "-A", "--watch", "-o", 'jsonpath={@}{"\\n"}']
    with subprocess.Popen(command, text=True, stdout=subprocess.PIPE) as watch:
        for claim in map(json.loads, watch.stdout or []):
            try:
                if claim["spec"].get("storageClassName") == "lab":
                    reconcile(claim)
            except (subprocess.CalledProcessError, KeyError) as error:
                print(repr(error), flush=True)


create(
    "storage.k8s.io/v1",
    "StorageClass",
    metadata={
        "name": "lab",
        "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
    },
    provisioner="lab.local/xfs",
    volumeBindingMode="WaitForFirstConsumer",
    allowVolumeExpansion=True,
)
while True:
    watch_claims()
