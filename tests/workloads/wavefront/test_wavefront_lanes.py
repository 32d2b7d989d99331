"""DPP, permutes, swizzles and lane reads, with lanes switched off at random."""

import random

import numpy as np
import pytest
from gcn import Out, opencl, outputs_of

OLD = 7777
LANES = range(64)
MASKS = [2**64 - 1, 1 << 40, *(random.Random(seed).getrandbits(64) for seed in range(6))]
VALUES = [100 + 3 * lane for lane in LANES]
ADDRESSES = random.Random(9).choices(range(1024), k=64)


def rows(arrange, size=16):
    return [
        lane for first in range(0, 64, size) for lane in arrange(list(range(first, first + size)))
    ]


# For each lane, the one that it reads.
ROUTES = {
    "quad_perm:[3,0,0,2]": rows(lambda quad: [quad[j] for j in (3, 0, 0, 2)], 4),
    "row_shl:3": rows(lambda row: row[3:] + [None] * 3),
    "row_shr:15": rows(lambda row: [None] * 15 + row[:1]),
    "row_ror:5": rows(lambda row: row[-5:] + row[:-5]),
    "wave_shl:1": [*range(1, 64), None],
    "wave_rol:1": [*range(1, 64), 0],
    "wave_shr:1": [None, *range(63)],
    "wave_ror:1": [63, *range(63)],
    "row_mirror": rows(reversed),
    "row_half_mirror": rows(reversed, 8),
    "row_bcast:15": [None] * 16 + [15] * 16 + [31] * 16 + [47] * 16,
    "row_bcast:31": [None] * 32 + [31] * 32,
}


def dpp(route, row_mask, bank_mask, supplies_zero):
    def result(lane, enabled):
        if not (row_mask >> lane // 16 & bank_mask >> lane % 16 // 4 & 1):
            return OLD
        if route[lane] in enabled:
            return VALUES[route[lane]] + VALUES[lane]
        return VALUES[lane] if supplies_zero else OLD

    return result


def gathered(source):
    return lambda lane, enabled: VALUES[source(lane)] if source(lane) in enabled else 0


def scattered(lane, enabled):
    return max(
        (VALUES[sender] for sender in enabled if (ADDRESSES[sender] + 8) // 4 % 64 == lane),
        default=0,
    )


CASES = {
    f"v_add_u32_dpp %0, vcc, %1, %1 {name} row_mask:{row_mask} bank_mask:{bank_mask} {bound}": dpp(
        route, row_mask, bank_mask, bound
    )
    for name, route in ROUTES.items()
    for row_mask, bank_mask, bound in [
        (15, 15, ""),
        (15, 15, "bound_ctrl:0"),
        (10, 6, "bound_ctrl:0"),
    ]
} | {
    "ds_bpermute_b32 %0, %2, %1 offset:8": gathered(lambda lane: (ADDRESSES[lane] + 8) // 4 % 64),
    "ds_permute_b32 %0, %2, %1 offset:8": scattered,
    "ds_swizzle_b32 %0, %1 offset:swizzle(QUAD_PERM,3,0,0,2)": gathered(
        ROUTES["quad_perm:[3,0,0,2]"].__getitem__
    ),
    "ds_swizzle_b32 %0, %1 offset:swizzle(REVERSE,8)": gathered(rows(reversed, 8).__getitem__),
    "ds_swizzle_b32 %0, %1 offset:swizzle(BROADCAST,16,5)": gathered(
        lambda lane: lane // 16 * 16 + 5
    ),
    "v_mbcnt_lo_u32_b32 %0, exec_lo, 0; v_mbcnt_hi_u32_b32 %0, exec_hi, %0": lambda lane,
    enabled: enabled.index(lane),
    "v_readfirstlane_b32 s40, %1; v_mov_b32 %0, s40": lambda lane, enabled: VALUES[enabled[0]],
    "v_readlane_b32 s40, %1, 13; v_writelane_b32 %0, s40, 40": lambda lane, enabled: VALUES[13]
    if lane == 40
    else OLD,
    "v_cmp_le_u32 vcc, 0, %1; s_bcnt1_i32_b64 s40, vcc; v_mov_b32 %0, s40": lambda lane,
    enabled: len(enabled),
}


@pytest.mark.parametrize("mask", MASKS, ids=hex)
def test_lanes_exchange_values_as_the_isa_says(mask):
    lines = []
    for k, text in enumerate(CASES):
        text = f"s_mov_b64 exec, %3; {text}; s_waitcnt 0; s_mov_b64 exec, -1".replace(";", r"\n")
        lines.append(f"""result = {OLD};
            __asm__ volatile("{text}" : "+&v"(result)
              : "v"(values[i]), "v"(addresses[i]), "s"(mask) : "vcc", "scc", "s40");
            out[{64 * k} + i] = result;""")
    code = opencl(f"""
        kernel void k(global int* values, global int* addresses, global int* out, ulong mask) {{
        int i = get_local_id(0), result; {"".join(lines)} }}""")
    inputs = np.array([VALUES, ADDRESSES], np.int32)
    (out,) = outputs_of(code, "k", 64, 64, *inputs, Out(np.int32, (len(CASES), 64)), f"u64:{mask}")
    enabled = [lane for lane in LANES if mask >> lane & 1]
    for (text, result), found in zip(CASES.items(), out.tolist(), strict=True):
        expected = [result(lane, enabled) if lane in enabled else OLD for lane in LANES]
        if "writelane" in text:
            expected[40] = VALUES[13]
        assert found == expected, text
