"""Random OpenCL programs, compiled for the GPU and for the host, must give the same bits."""

import ctypes
import os
import random

import numpy as np
import pytest
from conftest import run
from gcn import Out, awkward_integers, clang, keep_denormals, opencl, outputs_of, scratch, written

INTEGERS = ["char", "uchar", "short", "ushort", "int", "uint", "long", "ulong"]
VECTORS = ["uchar4", "char4", "short2", "ushort4", "int2", "uint2", "char8", "uchar2"]
REVERSALS = ["bswap16", "bswap32", "bswap64", "bitreverse32", "bitreverse64"]
INPUTS = 8
ITEMS = 150
# LLVM 15 miscompiles about one program in thirty, so read the assembly of a new seed that fails.
SEEDS = range(int(os.environ.get("WAVEFRONT_PROGRAMS", 6)))


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def leaf(self):
        if self.random.random() < 0.25:
            return self.pick(
                [
                    "1",
                    "3",
                    "7",
                    "8",
                    "16",
                    "24",
                    "255",
                    "-5",
                    "0xFFFF",
                    "0xFF00",
                    "0xFFFFFF",
                    "1000003",
                    "0x123456789ABL",
                ]
            )
        return f"v{self.random.randrange(INPUTS)}"

    def integer(self, depth):
        if depth == 0:
            return self.leaf()
        kind = self.pick(INTEGERS)
        a, b, c = (f"({kind})({self.integer(self.random.randrange(depth))})" for _ in range(3))
        order = self.pick(["<", "<=", "==", "!=", ">", ">="])
        vector, real = self.pick(VECTORS), self.pick(["float", "double"])
        lanewise = self.pick([*"+-*&<", ">>", "<<"])
        return self.pick(
            [
                *(
                    f"{a} {operator} {b}"
                    for operator in ["+", "-", "*", "&", "|", "^", "<<", ">>", "& ~", "^ ~"]
                ),
                f"{a} | ~({kind})({b} ^ zero)",
                f"{a} * {b} + {c}",
                f"({a} ^ zero) * {b} >> 32",
                f"({a} & 0xFFFFFF) * (long)({b} & 0xFFFFFF) + {c}",
                f"({a} >> ({b} & 15)) & ((1 << ({c} & 15)) - 1)",
                f"({a} & {b}) | (~{a} & {c})",
                f"divide_{kind}({a} ^ zero, {b} ^ zero)",
                f"modulo_{kind}({a} ^ zero, {b} ^ zero)",
                f"({kind})({a} ^ zero) {self.pick('/%')} {self.pick([3, 7, 10, 64, 100])}",
                f"{a} {order} {b}",
                f"{a} {order} {b} ? {c} : {self.leaf()}",
                f"{a} {order} {b} ? {a} : {b}",
                f"{a} < 0 ? -{a} : {a}",
                f"__builtin_popcountl({a})",
                f"__builtin_clz({a} | 1) + __builtin_ctzl({b} | 1L << 62)",
                f"__builtin_{self.pick(REVERSALS)}({a})",
                f"__builtin_rotateleft{self.pick([16, 32, 64])}({a}, {b})",
                f"__builtin_elementwise_{self.pick(['add', 'sub'])}_sat"
                f"(({kind}2)({a} ^ zero), ({kind}2)({b} ^ zero)).y",
                f"fold_{vector}(as_{vector}(spread_{vector}({a}) {lanewise} spread_{vector}({b})))",
                f"spread_{vector}({a})[{b} & 1]",
                f"table[{a} & 15]",
                f"own[{a} & 31]",
                f"called({a}, {b})",
                f"bits_{real}({self.real(real, depth - 1)})",
                f"({kind})limited_{real}({self.real(real, depth - 1)})",
                f"{self.real(real, depth - 1)} {order} {self.real(real, 0)}",
            ]
        )

    def real(self, kind, depth):
        if depth == 0:
            return f"({kind})({self.pick(INTEGERS)}){self.leaf()}"
        a, b = (self.real(kind, self.random.randrange(depth)) for _ in range(2))
        other = self.real(self.pick(["float", "double"]), depth - 1)
        forms = [f"({a} {operator} {b})" for operator in "+-*/"]
        return self.pick(
            [*forms, f"(-({a}) * 0.5f)", f"({a} < {b} ? {a} : {b})", f"({kind}){other}"]
        )

    def statement(self, depth):
        target, value = f"v{self.random.randrange(INPUTS)}", self.integer(3)
        simple = [
            f"{target} ^= {value};",
            f"{target} += {value};",
            f"own[{self.leaf()} & 31] = {value};",
        ]
        if depth == 0 or self.random.random() < 0.6:
            return self.pick(simple)
        first, second = self.statement(depth - 1), self.statement(depth - 1)
        return self.pick(
            [
                f"if (({value}) & 2) {{ {first} }} else {{ {second} }}",
                f"for (int i = ({value}) & 7; i > 0; --i) "
                f"{{ {first} if ({target} % 5 == 0) break; {second} }}",
                f"switch (({value}) & 7) "
                f"{{ case 0: {first} case 3: {second} break; case 5: {target}++; }}",
            ]
        )


def helpers():
    lines = ["#pragma OPENCL FP_CONTRACT OFF"]
    # Hides that a value was widened. LLVM 15 miscompiles unsigned division, high products,
    # saturation and "or not" where it sees that.
    lines.append("__attribute__((weak)) constant ulong zero = 0;")
    lines.append(f"constant short table[16] = {{{', '.join(str(i**3 - 999) for i in range(16))}}};")
    lines.append(
        "static __attribute__((noinline)) long called(long a, int b) { return a * b + 1; }"
    )
    for kind in INTEGERS:
        for name, operator in ("divide", "/"), ("modulo", "%"):
            lines.append(
                f"static {kind} {name}_{kind}({kind} a, {kind} b) "
                f"{{ return b == 0 || b == ({kind})-1 ? a : a {operator} b; }}"
            )
    for kind in VECTORS:
        cast = f"union {{ ulong bits; {kind} parts; }} u = {{0}};"
        lines.append(
            f"static {kind} spread_{kind}(ulong a) {{ {cast} u.bits = a; return u.parts; }}"
        )
        lines.append(f"static ulong fold_{kind}({kind} a) {{ {cast} u.parts = a; return u.bits; }}")
    for kind, bits in ("float", "uint"), ("double", "ulong"):
        lines.append(
            f"static {bits} bits_{kind}({kind} a) "
            f"{{ return a != a ? 0 : __builtin_astype(a, {bits}); }}"
        )
        lines.append(
            f"static long limited_{kind}({kind} a) {{ return a > -1e18f && a < 1e18f ? a : 0; }}"
        )
    return lines


def program(seed, statements):
    generator = Generator(seed)
    kinds = random.Random(seed).sample(INTEGERS, INPUTS)
    lines = [
        *helpers(),
        "__attribute__((always_inline)) void body(constant ulong* in, global ulong* out) {",
    ]
    lines += [f"{kind} v{i} = in[{i}];" for i, kind in enumerate(kinds)]
    lines.append("short own[32]; for (int i = 0; i < 32; ++i) own[i] = i * v0;")
    for i in range(statements):
        lines += [generator.statement(2), f"out[{i}] = {generator.integer(3)};"]
    lines += ["}", "#ifdef __AMDGCN__"]
    # Where a wavefront's lanes share their item, the compiler uses the scalar unit.
    for name, item in ("divergent", "get_global_id(0)"), ("uniform", "get_group_id(0)"):
        call = f"body(in + {INPUTS} * {item}, out + {statements} * {item});"
        lines.append(f"kernel void {name}(constant ulong* in, global ulong* out) {{ {call} }}")
    return "\n".join([*lines, "#endif\n"])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_gives_the_hosts_bits(seed):
    level = ["-O2", "-O3", "-O1", "-O2", "-Os", "-O0"][seed % 6]
    statements = 8 if level == "-O0" else 24
    source = written(program(seed, statements), ".cl")
    common = ["-w", "-fwrapv", "-cl-std=CL2.0", "-cl-fp32-correctly-rounded-divide-sqrt"]
    library = scratch(".so")
    run(clang()[0], *common, "-shared", "-fPIC", source, "-o", library)
    inputs = awkward_integers((ITEMS, INPUTS), seed)
    expected = np.zeros((ITEMS, statements), np.uint64)
    for row, out in zip(inputs, expected, strict=True):
        ctypes.CDLL(library).body(row.ctypes, out.ctypes)

    code = opencl(source, level, *common, *keep_denormals())
    for kernel, grid, block in ("divergent", ITEMS, 128), ("uniform", ITEMS, 1):
        (out,) = outputs_of(code, kernel, grid, block, inputs, Out(np.uint64, expected.shape))
        np.testing.assert_array_equal(out, expected, kernel)
