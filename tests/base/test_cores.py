"""Threads and cores, on made-up sysfs trees and for real."""

import os

import pytest

from helpers.layers import convolution
from helpers.machines import UNIFIED, in_groups, machine
from helpers.running import check, delegated
from tercel.base.machine.cores import Placement, allowed_cores, place
from tercel.base.machine.designs import design_of

EIGHT = set(range(8))
RK3588 = [414] * 4 + [1024, 1024, 1002, 1002]
THREE_CLASSES = [300] * 4 + [800] * 3 + [1024]


def speeds(values, name="cpu_capacity"):
    return {f"sys/devices/system/cpu/cpu{core}/{name}": value for core, value in enumerate(values)}


@pytest.mark.parametrize(
    ("files", "threads", "allowed", "cores"),
    [
        (speeds(RK3588), 1, EIGHT, (4, 5, 6, 7)),
        (speeds(RK3588), 4, EIGHT, (4, 5, 6, 7)),
        (speeds(RK3588), 5, EIGHT, ()),
        (speeds(RK3588), 20, EIGHT, ()),
        (speeds(RK3588), 2, {0, 1, 4, 6}, (4, 6)),
        (speeds(RK3588), 2, {0, 1, 2}, ()),
        (speeds(THREE_CLASSES), 1, EIGHT, (7,)),
        (speeds(THREE_CLASSES), 2, EIGHT, (4, 5, 6, 7)),
        (speeds([1024] * 8), 2, EIGHT, ()),
        (speeds([1024] * 8) | speeds([2400, 2400] + [1800] * 6, "cpufreq/cpuinfo_max_freq"), 2, EIGHT, (0, 1)),
        (speeds([5000, 4800] * 4, "cpufreq/cpuinfo_max_freq"), 1, EIGHT, ()),
        (speeds(RK3588[:7]), 1, EIGHT, ()),
        (speeds([*RK3588[:7], "junk"]), 1, EIGHT, ()),
        ({}, 3, EIGHT, ()),
    ],
)
def test_threads_go_to_the_fastest_allowed_cores(tmp_path, files, threads, allowed, cores):
    assert place(threads, "auto", allowed, machine(tmp_path, files)) == Placement(threads, cores)


@pytest.mark.parametrize(("quota", "threads"), [(200000, 2), (150000, 2), (10000, 1), (900000, 6), ("max", 6)])
def test_a_container_quota_limits_the_threads(tmp_path, quota, threads):
    root = machine(tmp_path, in_groups("0::/", [UNIFIED], {"cpu.max": f"{quota} 100000"}))
    assert place(6, "auto", EIGHT, root).threads == threads
    assert place(6, "off", EIGHT, root) == Placement(6)


def test_named_cores_win_over_speed(tmp_path):
    root = machine(tmp_path, speeds(RK3588))
    assert place(2, (0, 1, 9), EIGHT, root) == Placement(2, (0, 1))
    assert place(2, "off", EIGHT, root) == Placement(2)


def test_workers_stay_on_the_named_core_and_the_caller_is_given_back(run_script):
    core = max(allowed_cores())
    script = f"""
        import os
        from helpers.layers import convolution
        from helpers.running import delegated, run, seeded_inputs

        interpreter = delegated(convolution((1, 40, 40, 32), 32), {{"number-of-threads": 3, "affinity": {core}}})
        mine, before = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
        run(interpreter, seeded_inputs(interpreter))
        workers = set(os.listdir("/proc/self/task")) - before
        print(os.sched_getaffinity(0) == mine, {{core for task in workers for core in os.sched_getaffinity(int(task))}})
    """
    # A container's quota may leave room for no worker.
    cores = {core} if place(3, (core,), {core}).threads > 1 else set()
    assert run_script(script, convolution((1, 4, 4, 2), 2)).stdout.strip() == f"True {cores}"


@pytest.mark.parametrize("affinity", ["off", "auto", min(allowed_cores()), f"0-{os.cpu_count()}"])
def test_the_answers_do_not_change(affinity):
    check(convolution((1, 20, 20, 16), 16), {"number-of-threads": 2, "affinity": affinity})


@pytest.mark.parametrize("affinity", ["big", "3-1", "-1", "1,,2", "0-99999", "1023"])
def test_bad_cores_are_refused(affinity):
    with pytest.raises(ValueError, match="option affinity: expected"):
        delegated(convolution((1, 4, 4, 2), 2), {"affinity": affinity})


@pytest.mark.parametrize(("threads", "cores"), [(2, (0, 1, 2, 3)), (3, ()), (4, ())])
def test_threads_go_to_separate_cores_before_they_share_one(tmp_path, threads, cores):
    """Two fast cores with two hyperthreads each, and four slow cores."""
    siblings = ["0-1", "0-1", "2-3", "2-3", "4", "5", "6", "7"]
    files = {
        f"sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list": text for core, text in enumerate(siblings)
    }
    assert place(threads, "auto", EIGHT, machine(tmp_path, files | speeds([1024] * 4 + [600] * 4))).cores == cores


def test_auto_is_a_thread_for_each_core(run_script):
    script = """
        import os
        from tercel.options.parsing import read_value

        print(read_value("number-of-threads", " Auto ") == len(os.sched_getaffinity(0)))
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(read_value("number-of-threads", "auto"))
    """
    assert run_script(script, convolution((1, 4, 4, 2), 2)).stdout == "True\n1\n"
    check(convolution((1, 20, 20, 16), 16), {"number-of-threads": "auto"})


def cache(core, index, level, size):
    folder = f"sys/devices/system/cpu/cpu{core}/cache/index{index}"
    return {f"{folder}/level": level, f"{folder}/size": size}


def cpuinfo(*parts, maker="0x41"):
    lines = (
        f"processor\t: {core}\nCPU implementer\t: {maker}\nCPU part\t: {part}\n" for core, part in enumerate(parts)
    )
    return {"proc/cpuinfo": "\n".join(lines)}


@pytest.mark.parametrize(
    ("files", "allowed", "kib"),
    [
        (cache(0, 0, 1, "32K") | cache(0, 2, 2, "128K") | cache(7, 2, 2, "512K") | cache(7, 3, 3, "3M"), EIGHT, 512),
        (cache(0, 2, 2, "128K") | cache(7, 2, 2, "512K"), {0, 1}, 128),
        (cache(0, 1, 2, "2M") | cpuinfo("0xd08"), {0}, 2048),
        (cache(0, 2, 2, "") | cpuinfo("0xd03", "0xd08"), {0, 1}, 1024),
        (cpuinfo("0xd05", "0xd0b"), {0}, 256),
        (cpuinfo("0xd08", maker="0x51"), {0}, 512),
        ({}, {0}, 512),
    ],
)
def test_the_l2_cache_comes_from_sysfs_or_from_the_kind_of_core(tmp_path, files, allowed, kib):
    assert design_of(allowed, machine(tmp_path, files)).l2_kib == kib


@pytest.mark.parametrize(("allowed", "cycles"), [({0}, 1), ({0, 1}, 0.5), ({2}, 0.5)])
def test_the_cost_of_a_multiply_add_is_that_of_the_best_core(tmp_path, allowed, cycles):
    assert design_of(allowed, machine(tmp_path, cpuinfo("0xd05", "0xd0b", "0xfff"))).multiply_cycles == cycles
