"""The links of a robot's MJCF, as MuJoCo writes it back out. The robot's own computer has no MuJoCo to read it with."""

from dataclasses import dataclass
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from umilegs.trajectories.episode import Floats
from umilegs.trajectories.poses import from_row

Attributes = dict[str, str]
Classes = dict[tuple[str, str], Attributes]  # By class and tag


@dataclass
class Collider:
    """A box with rounded edges, which spheres and capsules are too."""

    name: str
    pose: Floats
    half_size_m: Floats
    radius_m: float
    mass_kg: float


@dataclass
class Link:
    parent: int
    pose: Floats
    axis: Floats
    armature: float
    range_rad: Floats
    mass_kg: float
    com: Floats
    colliders: list[Collider]
    sites: dict[str, Floats]


def numbers(attributes: Attributes, name: str, default: str = "0") -> Floats:
    return np.array(attributes.get(name, default).split(), float)


def pose_of(attributes: Attributes) -> Floats:
    return from_row(np.r_[numbers(attributes, "pos", "0 0 0"), numbers(attributes, "quat", "1 0 0 0")])


def classes_of(default: Element, inherited: dict[str, Attributes]) -> Classes:
    own = inherited | {each.tag: inherited.get(each.tag, {}) | each.attrib for each in default if each.tag != "default"}
    classes = {(default.get("class", "main"), tag): attributes for tag, attributes in own.items()}
    for inner in default.findall("default"):
        classes |= classes_of(inner, own)
    return classes


def collider_of(geom: Attributes) -> Collider:
    size, kind = numbers(geom, "size"), geom.get("type", "sphere")
    if kind == "box":
        half_size_m, radius_m, volume = size, 0.0, 8 * size.prod()
    else:
        half_size_m, radius_m = np.array([0, 0, size[1] if kind == "capsule" else 0]), size[0]
        volume = np.pi * radius_m**2 * (4 / 3 * radius_m + 2 * half_size_m[2])
    mass_kg = float(geom.get("mass", volume * float(geom.get("density", 1000))))
    return Collider(geom.get("name", "a collider"), pose_of(geom), half_size_m, radius_m, mass_kg)


def read_links(mjcf: str) -> list[Link]:
    """The base, then the link that each joint moves."""
    root = ElementTree.fromstring(mjcf)
    classes = {key: value for default in root.findall("default") for key, value in classes_of(default, {}).items()}
    links: list[Link] = []

    def add(body: Element, parent: int, usual_class: str) -> None:
        usual_class = body.get("childclass", usual_class)

        def parts(tag: str) -> list[Attributes]:
            return [classes.get((part.get("class", usual_class), tag), {}) | part.attrib for part in body.findall(tag)]

        colliders = [collider_of(geom) for geom in parts("geom")]
        masses = [(float(each["mass"]), pose_of(each)) for each in parts("inertial")] or [(c.mass_kg, c.pose) for c in colliders]
        mass_kg = sum(kg for kg, _ in masses)
        com = np.sum([kg * pose[:3, 3] for kg, pose in masses], 0) / mass_kg
        joint = next(iter(parts("joint")), {})
        axis, armature = numbers(joint, "axis", "0 0 1"), float(joint.get("armature", 0))
        sites = {site.get("name", ""): pose_of(site) for site in parts("site")}
        axis, range_rad = axis / np.linalg.norm(axis), numbers(joint, "range", "-inf inf")
        links.append(Link(parent, pose_of(body.attrib), axis, armature, range_rad, mass_kg, com, colliders, sites))
        own = len(links) - 1
        for child in body.findall("body"):
            add(child, own, usual_class)

    add(root.findall("worldbody/body")[0], -1, "main")
    return links
