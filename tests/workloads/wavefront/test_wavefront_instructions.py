"""Single instructions, written in assembly, against the ISA's definitions in Python."""

import math
import re
import struct

import numpy as np
from gcn import InOut, Out, awkward_integers, opencl, outputs_of

ITEMS = 256
WORD, WIDE = 2**32, 2**64
OLD = 0x5A5A5A5A


def signed(value, width=32):
    return (value + (1 << width - 1)) % (1 << width) - (1 << width - 1)


def clamp(value, low, high):
    return max(low, min(high, value))


def parts(value, width, count=None):
    return [
        value >> low & (1 << width) - 1 for low in range(0, width * count if count else 32, width)
    ]


def packed(values, width):
    return sum(value % (1 << width) << width * i for i, value in enumerate(values))


def sad(a, b, width, masked=False):
    return sum(
        abs(x - y) for x, y in zip(parts(a, width), parts(b, width), strict=True) if y or not masked
    )


def bits(value, width=32):
    return f"{value % (1 << width):0{width}b}"


def byte_permute(a, b, selector):
    pool = parts(b, 8) + parts(a, 8)
    pool += [0xFF * (byte >> 7) for byte in pool[1::2]] + [0] + [0xFF] * 243
    return packed([pool[index] for index in parts(selector, 8)], 8)


def byte_averages(*operands):
    columns = zip(*(parts(operand, 8) for operand in operands), strict=True)
    return packed([(x + y + z % 2) // 2 for x, y, z in columns], 8)


def single(value):
    return struct.unpack("I", struct.pack("f", value))[0]


def half(value):
    return struct.unpack("H", struct.pack("e", value))[0]


# D is the result, which starts as OLD. A, B and C are 32 bits, and AA is B above A.
VECTOR = {
    "v_mul_i32_i24 D, A, B": lambda a, b, c: signed(a, 24) * signed(b, 24),
    "v_mul_hi_i32_i24 D, A, B": lambda a, b, c: signed(a, 24) * signed(b, 24) >> 32,
    "v_mul_hi_u32_u24 D, A, B": lambda a, b, c: (a % 2**24) * (b % 2**24) >> 32,
    "v_mad_i32_i24 D, A, B, C": lambda a, b, c: signed(a, 24) * signed(b, 24) + c,
    "v_mad_u32_u24 D, A, B, C clamp": lambda a, b, c: min((a % 2**24) * (b % 2**24) + c, WORD - 1),
    "v_mul_hi_i32 D, A, B": lambda a, b, c: signed(a) * signed(b) >> 32,
    "v_mad_i16 D, A, B, C": lambda a, b, c: (a * b + c) % 2**16,
    "v_mad_i16 D, A, B, C clamp": lambda a, b, c:
        clamp(signed(a, 16) * signed(b, 16) + signed(c, 16), -(2**15), 2**15 - 1) % 2**16,
    "v_subrev_u16_e64 D, A, B clamp": lambda a, b, c: max(b % 2**16 - a % 2**16, 0),
    "v_add_u32_e64 D, vcc, A, B clamp": lambda a, b, c: min(a + b, WORD - 1),
    "v_sub_u32 D, vcc, A, B; v_subbrev_u32 D, vcc, B, C, vcc": lambda a, b, c: c - b - (a < b),
    "v_bfe_u32 D, A, B, C": lambda a, b, c: (a >> b % 32) % (1 << c % 32),
    "v_bfe_i32 D, A, B, C": lambda a, b, c: c % 32 and signed(signed(a) >> b % 32, c % 32),
    "v_bfm_b32 D, A, B": lambda a, b, c: (1 << a % 32) - 1 << b % 32,
    "v_alignbit_b32 D, A, B, C": lambda a, b, c: (a << 32 | b) >> c % 32,
    "v_alignbyte_b32 D, A, B, C": lambda a, b, c: (a << 32 | b) >> c % 4 * 8,
    "v_ffbh_u32 D, A": lambda a, b, c: bits(a).find("1"),
    "v_ffbl_b32 D, A": lambda a, b, c: bits(a)[::-1].find("1"),
    "v_ffbh_i32 D, A": lambda a, b, c: bits(a).find("10"[a >> 31]),
    "v_min3_i32 D, A, B, C": lambda *all_: min(map(signed, all_)),
    "v_max3_u32 D, A, B, C": max,
    "v_med3_i32 D, A, B, C": lambda *all_: sorted(map(signed, all_))[1],
    "v_med3_u32 D, A, B, C": lambda *all_: sorted(all_)[1],
    "v_lerp_u8 D, A, B, C": byte_averages,
    "v_perm_b32 D, A, B, C": byte_permute,
    "v_and_b32 D, 0x0F0F0F0F, C; v_perm_b32 D, A, B, D":
        lambda a, b, c: byte_permute(a, b, c & 0x0F0F0F0F),
    "v_sad_u8 D, A, B, C": lambda a, b, c: sad(a, b, 8) + c,
    "v_sad_hi_u8 D, A, B, C": lambda a, b, c: (sad(a, b, 8) << 16) + c,
    "v_sad_u16 D, A, B, C": lambda a, b, c: sad(a, b, 16) + c,
    "v_sad_u32 D, A, B, C": lambda a, b, c: abs(a - b) + c,
    "v_msad_u8 D, A, B, C": lambda a, b, c: sad(a, b, 8, True) + c,
    "v_cvt_pk_u16_u32 D, A, B": lambda a, b, c: packed([min(a, 65535), min(b, 65535)], 16),
    "v_cvt_pk_i16_i32 D, A, B":
        lambda a, b, c: packed([clamp(signed(x), -32768, 32767) for x in (a, b)], 16),
    "v_cvt_f32_ubyte2 D, A": lambda a, b, c: single(parts(a, 8)[2]),
    "v_cvt_off_f32_i4 D, A": lambda a, b, c: single(signed(a, 4) / 16),
    "v_cmpx_gt_i16 vcc, A, B; v_mov_b32 D, C; s_mov_b64 exec, -1":
        lambda a, b, c: c if signed(a, 16) > signed(b, 16) else OLD,
    "v_cmp_lt_u32 vcc, A, B; v_cndmask_b32 D, -A, |B|, vcc":
        lambda a, b, c: b % 2**31 if a < b else a ^ 2**31,
    "v_add_u32_sdwa D, vcc, sext(A), B dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE "
    "src0_sel:BYTE_2 src1_sel:WORD_1":
        lambda a, b, c: signed(a >> 16, 8) + (b >> 16) << 16 | OLD % 2**16,
    "v_xor_b32_sdwa D, A, sext(B) dst_sel:BYTE_1 dst_unused:UNUSED_SEXT "
    "src0_sel:BYTE_3 src1_sel:DWORD": lambda a, b, c: signed(a >> 24 ^ b, 8) << 8,
    "v_mov_b32_sdwa D, A dst_sel:BYTE_2 dst_unused:UNUSED_PAD src0_sel:WORD_0":
        lambda a, b, c: a % 256 << 16,
    "v_cmp_lt_i32_sdwa vcc, sext(A), B src0_sel:WORD_0 src1_sel:BYTE_1; "
    "v_cndmask_b32 D, 0, 1, vcc": lambda a, b, c: signed(a, 16) < parts(b, 8)[1],
    "v_mov_b32 v40, A; v_mov_b32 v41, B; s_mov_b32 m0, 1; v_movreld_b32 v41, C; "
    "v_movrelsd_b32 v39, v40; v_movrels_b32 D, v41; v_sub_u32 D, vcc, D, v40":
        lambda a, b, c: c - b,
    "v_qsad_pk_u16_u8 v[40:41], AA, B, 0; v_mov_b32 D, v41":
        lambda a, b, c: packed([sad((b << 32 | a) >> low, b, 8) for low in (16, 24)], 16),
    "v_mad_i64_i32 v[40:41], vcc, A, C, AA; v_mov_b32 D, v41":
        lambda a, b, c: signed(a) * signed(c) + (b << 32 | a) >> 32,
}  # fmt: skip

# MODE's IEEE bit is cleared where the output modifiers are to work.
NOT_IEEE = "s_setreg_imm32_b32 hwreg(1, 9, 1), 0; {}; s_setreg_imm32_b32 hwreg(1, 9, 1), 1".format
FLOAT = {
    "v_mad_f32 D, -A, |B|, -|C|": lambda a, b, c: single(-a * abs(b) - abs(c)),
    "v_madak_f32 D, A, B, 0x41200000": lambda a, b, c: single(a * b + 10),
    "v_madmk_f32 D, A, 0x41200000, B": lambda a, b, c: single(a * 10 + b),
    "v_add_f32_e64 D, A, B clamp": lambda a, b, c: single(clamp(a + b, 0, 1)),
    "v_add_f32_e64 D, A, B mul:4": lambda a, b, c: single(a + b),
    NOT_IEEE("v_add_f32_e64 D, A, B mul:4"): lambda a, b, c: single(4 * (a + b)),
    NOT_IEEE("v_subrev_f32_e64 D, A, B clamp div:2"):
        lambda a, b, c: single(clamp((b - a) / 2, 0, 1)),
    "v_mul_f32 D, 0.15915494, A": lambda a, b, c: single(a * float(np.float32(0.5 / math.pi))),
    "v_mul_legacy_f32 D, 0x7F800000, A": lambda a, b, c: a and single(a * math.inf),
    "v_med3_f32 D, A, B, C": lambda *all_: single(sorted(all_)[1]),
    "v_cvt_rpi_i32_f32 D, A": lambda a, b, c: math.floor(a + 0.5),
    "v_cvt_flr_i32_f32 D, A": lambda a, b, c: math.floor(a),
    "v_cvt_u32_f32 D, A": lambda a, b, c: max(int(a), 0),
    "v_cvt_pk_u8_f32 D, A, 1, D": lambda a, b, c: OLD & ~0xFF00 | clamp(round(a), 0, 255) << 8,
    "v_cvt_pknorm_i16_f32 D, A, B":
        lambda a, b, c: packed([round(clamp(x, -1, 1) * 32767) for x in (a, b)], 16),
    "v_cvt_pknorm_u16_f32 D, A, B":
        lambda a, b, c: packed([round(clamp(x, 0, 1) * 65535) for x in (a, b)], 16),
    "v_cvt_pkrtz_f16_f32 D, A, 1.0; v_cvt_f16_f32 v40, B; v_mad_f16 D, D, v40, 2.0":
        lambda a, b, c: half(float(np.float16(a * b)) + 2),
    "v_cvt_f64_f32 v[40:41], A; v_add_f64 v[40:41], -v[40:41], 0.5 clamp; "
    "v_cvt_f32_f64 D, v[40:41]": lambda a, b, c: single(clamp(0.5 - a, 0, 1)),
}  # fmt: skip


# The cell at L, in LDS, starts as A and ends in D.
IN_LDS = "s_mov_b32 m0, -1; ds_write_b32 L, A; {}; ds_read_b32 D, L; s_waitcnt 0".format
VECTOR |= {
    IN_LDS("ds_rsub_u32 L, B"): lambda a, b, c: b - a,
    IN_LDS("ds_inc_u32 L, B"): lambda a, b, c: 0 if a >= b else a + 1,
    IN_LDS("ds_dec_u32 L, B"): lambda a, b, c: a - 1 if 0 < a <= b else b,
    IN_LDS("ds_mskor_b32 L, B, C"): lambda a, b, c: a & ~b | c,
    IN_LDS("ds_cmpst_b32 L, A, B; ds_cmpst_b32 L, A, C"): lambda a, b, c: c if a == b else b,
    IN_LDS("ds_write_b8 L, B offset:2"): lambda a, b, c: a & ~0xFF0000 | b % 256 << 16,
    IN_LDS("ds_write2st64_b32 L, B, C offset0:2 offset1:1; ds_read_b32 v40, L offset:256; "
           "s_waitcnt 0; ds_xor_b32 L, v40"): lambda a, b, c: a ^ c,
}  # fmt: skip
FLOAT |= {
    IN_LDS("ds_add_f32 L, B; ds_min_f32 L, C"): lambda a, b, c: single(min(a + b, c)),
    IN_LDS("ds_max_rtn_f32 v40, L, B"): lambda a, b, c: single(max(a, b)),
}


def with_scc(value, scc=None):
    return value % WORD + WORD * bool(value % WORD if scc is None else scc)


def low_and_high(value):
    return value % WIDE % WORD ^ value % WIDE >> 32


def signed_field(value, control, width):
    length = min(control >> 16 & 127, width)
    return length and signed(signed(value, width) >> control % width, length)


# SCC starts as 1, and ends in bit 32 of the result.
FOLD = "; s_cselect_b32 s42, 1, 0; s_xor_b32 D, s40, s41; s_cmp_eq_u32 s42, 1"
SCALAR = {
    "s_sub_u32 D, A, B": lambda a, b, c: with_scc(a - b, a < b),
    "s_addc_u32 D, A, B": lambda a, b, c: with_scc(a + b + 1, a + b + 1 >= WORD),
    "s_subb_u32 D, A, B": lambda a, b, c: with_scc(a - b - 1, a <= b),
    "s_add_i32 D, A, B": lambda a, b, c: with_scc(a + b, signed(a) + signed(b) != signed(a + b)),
    "s_sub_i32 D, A, B": lambda a, b, c: with_scc(a - b, signed(a) - signed(b) != signed(a - b)),
    "s_min_i32 D, A, B": lambda a, b, c: with_scc(min(signed(a), signed(b)), signed(a) < signed(b)),
    "s_max_u32 D, A, B": lambda a, b, c: with_scc(max(a, b), a > b),
    "s_absdiff_i32 D, A, B": lambda a, b, c: with_scc(abs(signed(a - b))),
    "s_nand_b32 D, A, B": lambda a, b, c: with_scc(~(a & b)),
    "s_nor_b32 D, A, B": lambda a, b, c: with_scc(~(a | b)),
    "s_bfm_b32 D, A, B": lambda a, b, c: with_scc((1 << a % 32) - 1 << b % 32, 1),
    "s_bfe_u32 D, A, B": lambda a, b, c: with_scc((a >> b % 32) % (1 << (b >> 16 & 127))),
    "s_bfe_i32 D, A, B": lambda a, b, c: with_scc(signed_field(a, b, 32)),
    "s_bfe_i64 s[40:41], AA, C" + FOLD:
        lambda a, b, c: with_scc(low_and_high(v := signed_field(b << 32 | a, c, 64)), v),
    "s_brev_b64 s[40:41], AA" + FOLD: lambda a, b, c: with_scc(int(bits(a ^ b)[::-1], 2), 1),
    "s_mov_b64 s[40:41], 0x80000001" + FOLD: lambda a, b, c: with_scc(0x80000001, 1),
    "s_mov_b64 s[40:41], -2.0" + FOLD: lambda a, b, c: with_scc(0xC0000000, 1),
    "s_wqm_b32 D, A":
        lambda a, b, c: with_scc(packed([15 * bool(quad) for quad in parts(a, 4)], 4)),
    "s_bcnt0_i32_b32 D, A": lambda a, b, c: with_scc(bits(a).count("0")),
    "s_ff0_i32_b64 D, AA": lambda a, b, c: with_scc((bits(b) + bits(a))[::-1].find("0"), 1),
    "s_flbit_i32_b64 D, AA": lambda a, b, c: with_scc((bits(b) + bits(a)).find("1"), 1),
    "s_flbit_i32_i64 D, AA": lambda a, b, c: with_scc((bits(b) + bits(a)).find("10"[b >> 31]), 1),
    "s_bitset0_b32 D, A": lambda a, b, c: with_scc(OLD & ~(1 << a % 32), 1),
    "s_bitset1_b32 D, A": lambda a, b, c: with_scc(OLD | 1 << a % 32, 1),
    "s_bitcmp0_b64 AA, C": lambda a, b, c: with_scc(OLD, ~(b << 32 | a) >> c % 64 & 1),
    "s_cmpk_gt_i32 A, 0xFF80; s_cmov_b32 D, B":
        lambda a, b, c: with_scc(b, 1) if signed(a) > -128 else OLD,
    "s_cmpk_le_u32 A, 0xFF80; s_cmovk_i32 D, 0x8000":
        lambda a, b, c: with_scc(-32768, 1) if a <= 0xFF80 else OLD,
    "s_mov_b32 D, A; s_mulk_i32 D, -300; s_addk_i32 D, -2; s_cmp_eq_u32 0, 1":
        lambda a, b, c: (-300 * a - 2) % WORD,
    "s_mov_b32 m0, 1; s_movreld_b32 s40, A; s_movrels_b32 D, s40": lambda a, b, c: with_scc(a, 1),
    "s_mov_b64 vcc, AA; s_mov_b32 D, src_vccz": lambda a, b, c: with_scc(a == b == 0, 1),
}  # fmt: skip


def assembled(cases, register, item):
    lines = []
    for k, text in enumerate(cases):
        text = re.sub(r"\b(D|AA|A|B|C|L)\b", r"%[\1]", text)
        if register == "s":
            text = f"s_cmp_eq_u32 0, 0; {text}; s_cselect_b32 %[S], 1, 0"
        text = text.replace(";", r"\n")
        lines.append(f"""d = {OLD}; scc = 0;
            __asm__ volatile("{text}" : [D] "+&{register}"(d), [S] "+&s"(scc)
              : [A] "{register}"(a), [B] "{register}"(b), [C] "{register}"(c),
                [AA] "{register}"(upsample(b, a)), [L] "v"(cells + i % 64)
              : "vcc", "scc", "v40", "v41", "v42", "s40", "s41", "s42");
            out[{k * ITEMS} + i] = upsample(scc, d);""")
    return opencl(f"""
        kernel void k(constant uint* in, global ulong* out, local int* cells) {{
        uint i = {item}(0), a = in[3 * i], b = in[3 * i + 1], c = in[3 * i + 2], d, scc;
        {"".join(lines)} }}""")


def check(cases, inputs, is_scalar=False):
    code = assembled(cases, *(("s", "get_group_id") if is_scalar else ("v", "get_global_id")))
    block, out = 1 if is_scalar else 64, Out(np.uint64, (len(cases), ITEMS))
    (results,) = outputs_of(code, "k", ITEMS, block, inputs, out, "local:768")
    for (text, function), found in zip(cases.items(), results, strict=True):
        expected = [function(*row) % (WIDE if is_scalar else WORD) for row in inputs.tolist()]
        assert found.tolist() == expected, text


def test_vector_integer_instructions():
    check(VECTOR, awkward_integers((ITEMS, 3), 1).astype(np.uint32))


def test_float_instructions_and_modifiers():
    check(FLOAT, (np.random.default_rng(2).integers(-40, 41, (ITEMS, 3)) / 8).astype(np.float32))


def test_scalar_instructions_and_their_condition_codes():
    check(SCALAR, awkward_integers((ITEMS, 3), 3).astype(np.uint32), is_scalar=True)


def test_a_buffer_descriptor_gives_the_stride_and_the_range():
    code = opencl(r"""kernel void k(global int* cells, global int* out) {
        const uint4 buffer = (uint4)((uint)cells, (uint)((ulong)cells >> 32) | 8 << 16, 80, 0);
        int i = get_local_id(0), value = -1;
        __asm__ volatile("buffer_load_dword %0, %1, %2, 0 idxen offset:4 \n s_waitcnt 0 \n"
                         "buffer_atomic_add %0, %1, %2, 0 idxen"
                         : "+&v"(value) : "v"(i), "s"(buffer) : "memory");
        out[i] = value; }""")
    start = np.arange(20, dtype=np.int32)
    cells, out = outputs_of(code, "k", 16, 16, InOut(start), Out(np.int32, 16))
    assert list(out) == [*start[1::2], *[0] * 6]
    assert list(cells[::2]) == list(start[::2] + start[1::2])
