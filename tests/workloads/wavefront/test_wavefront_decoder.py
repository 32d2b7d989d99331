"""The decoder against LLVM's disassembler, on random operands for every row of the table."""

import math
import random
import re
import struct
import subprocess

import pytest
from gcn import PROBE, llvm_tool

# For each format in the order of `Format`: its fixed bits, and where its opcode and operands lie.
FORMATS = [
    (0x80000000, 23, [(0, 8), (8, 8), (16, 7)]),
    (0xB0000000, 23, [(0, 16), (16, 7)]),
    (0xBE800000, 8, [(0, 8), (16, 7)]),
    (0xBF000000, 16, [(0, 8), (8, 8)]),
    (0xBF800000, 16, [(0, 16)]),
    (0xC0000000, 18, [(0, 6), (6, 7), (16, 1), (17, 1), (32, 7), (39, 13)]),
    (0xD0000000, 16, [(0, 8), (32, 9), (41, 9), (50, 9)]),
    (0xD8000000, 17, [(0, 16), (32, 8), (40, 8), (48, 8), (56, 8)]),
    (0xDC000000, 18, [(16, 1), (32, 8), (40, 8), (56, 8)]),
    (0xE0000000, 18, [(0, 12), (12, 2), (14, 1), (32, 8), (40, 8), (48, 4), (56, 8)]),
]
VECTOR = 6
NAMED = {"flat_scratch": 102, "xnack_mask": 104, "vcc": 106, "tba": 108, "tma": 110, "exec": 126}
SINGLE = {"m0": 124, "null": 125, "src_vccz": 251, "src_execz": 252, "src_scc": 253}
PARTS = ["BYTE_0", "BYTE_1", "BYTE_2", "BYTE_3", "WORD_0", "WORD_1", "DWORD"]
VALUES = {
    name: i
    for names in (PARTS, ["UNUSED_PAD", "UNUSED_SEXT", "UNUSED_PRESERVE"])
    for i, name in enumerate(names)
}
DPP = {
    "row_shl": 0x100,
    "row_shr": 0x110,
    "row_ror": 0x120,
    "wave_shl": 0x12F,
    "wave_rol": 0x133,
    "wave_shr": 0x137,
    "wave_ror": 0x13B,
    "row_mirror": 0x13F,
    "row_half_mirror": 0x140,
}


def probe(command, text=""):
    llvm_tool("llvm-mc")
    return subprocess.run(
        [PROBE, command], input=text, text=True, capture_output=True, check=True
    ).stdout.splitlines()


def operand_bits(generator, fields):
    """Often 0, as LLVM refuses bits in unused fields, and often a multiple of 4, for alignment."""
    bits = 0
    for low, width in fields:
        value = generator.getrandbits(width)
        bits |= (
            generator.choice([0, 0, value, value, value & ~3, value % 100 & ~3 & (1 << width) - 1])
            << low
        )
    return bits


def encodings(generator, form, number):
    fixed, shift, fields = FORMATS[form]
    literal = generator.getrandbits(32) << 32 if form < 5 else 0
    yield fixed | number << shift | operand_bits(generator, fields) | literal
    if form in (0, 2, 3):
        yield fixed | number << shift | operand_bits(generator, fields) | literal | 255
    if form != VECTOR:
        return
    yield (
        fixed
        | number << shift
        | operand_bits(generator, [*fields, (8, 3), (15, 1), (59, 2), (61, 3)])
    )
    if number < 256:
        short = 0x7C000000 | number << 17 | operand_bits(generator, [(9, 8)])
    elif number < 320:
        short = number - 256 << 25 | operand_bits(generator, [(9, 8), (17, 8)])
    elif number < 448:
        short = 0x7E000000 | number - 320 << 9 | operand_bits(generator, [(17, 8)])
    else:
        return
    yield (
        short
        | generator.choice([255, generator.getrandbits(9) & ~1, 240 + generator.randrange(9), 256])
        | generator.getrandbits(32) << 32
    )
    # LLVM crashes on a selector that does not exist.
    selectors = sum(
        generator.choice([0, generator.randrange(limit)]) << low
        for low, limit in [(40, 7), (43, 3), (48, 7), (56, 7)]
    )
    yield (
        short
        | 249
        | selectors
        | operand_bits(generator, [(32, 8), (45, 1), (51, 1), (52, 2), (59, 1), (60, 2)])
    )
    control = generator.choice([generator.randrange(0x144), generator.randrange(0x130, 0x144)])
    yield (
        short
        | 250
        | control << 40
        | operand_bits(generator, [(32, 8), (51, 1), (52, 2), (54, 2), (56, 8)])
    )


def llvm_lines(samples, sizes):
    """What LLVM makes of each sample, or None."""
    words = [struct.pack("<Q", bits)[:size] for bits, size in zip(samples, sizes, strict=True)]
    text = "".join(f"[{','.join(map(hex, word))}] [0xAA,0xAA,0x80,0xBF]\n" for word in words)
    command = [llvm_tool("llvm-mc"), "-triple=amdgcn", "-mcpu=gfx803", "-disassemble"]
    result = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
    refused = {int(line) - 1 for line in re.findall(r"<stdin>:(\d+):", result.stderr)}
    lines = result.stdout.replace(".text", "").split("s_nop 0xaaaa")[:-1]
    assert len(lines) == len(samples), result.stderr[-1000:]
    return [
        None if i in refused or re.search("[Ii]nvalid|/\\*", line) else line.strip()
        for i, line in enumerate(lines)
    ]


def register_range(text):
    if match := re.fullmatch(r"(s|v|ttmp)\[?(\d+)(?::(\d+)\])?", text):
        base = 112 if match[1] == "ttmp" else 0
        low, high = base + int(match[2]), base + int(match[3] or match[2])
        return f"{'v' if match[1] == 'v' else 's'}[{low}:{high}]"
    if text in NAMED:
        return f"s[{NAMED[text]}:{NAMED[text] + 1}]"
    first = NAMED[text[:-3]] + text.endswith("hi") if text[:-3] in NAMED else SINGLE.get(text)
    return first and f"s[{first}:{first}]"


def constants(text):
    """The bits that a number may stand for. The tests of instructions settle which."""
    if "." not in text:
        value = int(text, 0)
        return {
            value,
            value % 2**16,
            value % 2**32,
            value % 2**64,
            value << 32,
            *(2**bits + (value ^ sign) - sign for bits, sign in [(32, 2**15), (64, 2**31)]),
        }
    value = 1 / (2 * math.pi) - 2**-55 if text.startswith("0.159") else float(text)
    return {int.from_bytes(struct.pack(form, value), "little") for form in ("<e", "<f", "<d")}


def spellings(word):
    """The ways in which the probe may print a word of LLVM's."""
    name, _, value = word.partition(":")
    if name == "quad_perm":
        return modifier("dpp", sum(int(lane) << 2 * i for i, lane in enumerate(value[1:-1:2])))
    if name in DPP or name == "row_bcast":
        return modifier(
            "dpp", DPP[name] + int(value or 1) if name in DPP else 0x142 + int(value) // 16
        )
    if name in ("mul", "div"):
        return modifier("omod", 3 if name == "div" else int(value) // 2)
    if name in ("clamp", "glc", "idxen", "offen", "bound_ctrl", "off"):
        return modifier(name, int(name != "off"))
    if value and "[" not in name:
        return modifier(name, VALUES[value] if value in VALUES else int(value, 0))
    sign, absolute, extends, text = re.fullmatch(
        r"(neg\(|-(?!\d))?(\|)?(sext\()?(.*?)\|?\)?", word
    ).groups()
    prefix = "-" * bool(sign) + "|" * bool(absolute) + "^" * bool(extends)
    if registers := register_range(text):
        return {
            prefix + registers,
            prefix
            + re.sub(
                r":(\d+)", lambda m: f":{int(m[1]) + text.startswith(('src', 'null'))}", registers
            ),
        }
    return {f"{prefix}#{bits}" for bits in constants(text)}


def modifier(name, value):
    return {f"{name}:{value}"} if value else set()


def agree(ours, theirs):
    name, *words = theirs.replace(", ", " ").split()
    if re.sub("_(e32|e64|sdwa|dpp)$", "", name) != ours.split()[0]:
        return False
    # These immediates have a syntax of their own, and the tests of kernels cover them.
    if re.search("cnt\\(|hwreg|swizzle\\(", theirs) or name == "s_endpgm":
        return True
    # LLVM 15 drops or renames the modifiers of these instructions' integer sources.
    if re.match("v_(cndmask_b32_dpp|ldexp|trig_preop|cvt_pk_u8|cmpx?_class)", name):
        ours, words = (
            re.sub("[-|^]", "", ours),
            [re.sub(r"sext\(|neg\(|[|)]|-(?!\d)", "", word) for word in words],
        )
    expected = list(filter(None, map(spellings, words)))
    found = ours.split()[1:]
    return len(found) == len(expected) and all(
        word in ways for word, ways in zip(found, expected, strict=True)
    )


@pytest.fixture(scope="module")
def table():
    return [(int(form), int(number), name) for form, number, name in map(str.split, probe("table"))]


def test_the_table_has_each_opcode_once(table):
    assert len({row[:2] for row in table}) == len({row[2] for row in table}) == len(table) > 700


def test_every_row_decodes_as_llvm_does(table):
    generator = random.Random(1)
    samples = [
        bits
        for form, number, _ in table
        for _ in range(30)
        for bits in encodings(generator, form, number)
    ]
    samples += [FORMATS[form][0] | number << FORMATS[form][1] for form, number, _ in table]
    decoded = [line.split(" ", 1) for line in probe("disassemble", " ".join(map(hex, samples)))]
    lines = llvm_lines(samples, [int(size) for size, _ in decoded])
    pairs = [
        (bits, ours, theirs)
        for bits, (_, ours), theirs in zip(samples, decoded, lines, strict=True)
        if theirs
    ]
    compared = [pair for pair in pairs if pair[1] != "?"]
    wrong = {
        ours.split()[0]: f"{bits:x}: {ours} / {theirs}"
        for bits, ours, theirs in compared
        if not agree(ours, theirs)
    }
    assert not wrong, "\n".join(list(wrong.values())[:40])
    assert {ours.split()[0] for _, ours, _ in compared} == {name for _, _, name in table}
    # LLVM also prints misaligned register pairs, and operands that the hardware lacks.
    assert len(compared) > 0.8 * len(pairs)
