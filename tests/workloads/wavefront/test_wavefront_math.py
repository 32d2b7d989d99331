"""OpenCL's built-in functions against NumPy in extended precision, within the standard's ulps."""

import math

import numpy as np
import pytest
from gcn import InOut, Out, keep_denormals, opencl, outputs_of

TYPES = {"half": np.float16, "float": np.float32, "double": np.float64}
COUNT = 4096
EXACT = 0.501


def saturated(rounding, dtype):
    limits = np.iinfo(dtype)
    return lambda a, *_: np.where(np.isnan(a), 0, np.clip(rounding(a), limits.min, limits.max))


def unary(function):
    return lambda a, b, c: function(a)


def binary(function):
    return lambda a, b, c: function(a, b)


FUNCTIONS = {
    "a + b": (binary(np.add), EXACT),
    "a - b": (binary(np.subtract), EXACT),
    "-fabs(a) * b": (lambda a, b, c: -abs(a) * b, EXACT),
    "a / b": (binary(np.divide), EXACT),
    "1 / a": (lambda a, b, c: 1 / a, EXACT),
    "fma(a, b, c)": (lambda a, b, c: a * b + c, 1),
    "fmin(a, b)": (binary(np.fmin), 0),
    "fmax(fmax(a, b), c)": (lambda a, b, c: np.fmax(np.fmax(a, b), c), 0),
    "fmin(fmax(a, (T)0), (T)1)": (lambda a, b, c: np.fmin(np.fmax(a, 0), 1), 0),
    "fmin(fmax(a, (T)-2), (T)4)": (lambda a, b, c: np.fmin(np.fmax(a, -2), 4), 0),
    "copysign(a, b)": (binary(np.copysign), 0),
    "fmod(a, b)": (binary(np.fmod), 0),
    "floor(a)": (unary(np.floor), 0),
    "ceil(a)": (unary(np.ceil), 0),
    "trunc(a)": (unary(np.trunc), 0),
    "rint(a)": (unary(np.rint), 0),
    "round(a)": (lambda a, b, c: np.trunc(a + np.copysign(0.5, a)), 0),
    "fract(a, &whole)": (lambda a, b, c: np.where(np.isinf(a), 0, a - np.floor(a)), 1),
    "frexp(a, &exponent)": (lambda a, b, c: np.frexp(a)[0], 0),
    "(frexp(a, &exponent), exponent)": (lambda a, b, c: np.frexp(a)[1], 0),
    "ldexp(a, i % 61 - 30)": (lambda a, b, c: np.ldexp(a, np.arange(COUNT) % 61 - 30), EXACT),
    "isnan(a) + 2 * isinf(a) + 4 * isfinite(b)": (
        lambda a, b, c: np.isnan(a) + 2 * np.isinf(a) + 4 * np.isfinite(b),
        0,
    ),
    "(a < b) + 2 * !(a >= c) + 4 * islessgreater(b, c) + 8 * isunordered(a, c)": (
        lambda a, b, c: (a < b)
        + 2 * ~(a >= c)
        + 4 * ((b < c) | (b > c))
        + 8 * (np.isnan(a) | np.isnan(c)),
        0,
    ),
    "convert_uchar_sat_rte(a)": (saturated(np.rint, np.uint8), 0),
    "convert_short_sat_rtn(isnan(a) ? 0 : a)": (saturated(np.floor, np.int16), EXACT),
    "convert_int_sat(isnan(a) ? 0 : a)": (saturated(np.trunc, np.int32), EXACT),
    "convert_ulong_sat_rtp(a)": (saturated(np.ceil, np.uint64), EXACT),
    "sqrt(a)": (unary(np.sqrt), 1),
    "rsqrt(a)": (lambda a, b, c: 1 / np.sqrt(a), 2),
    "cbrt(a)": (unary(np.cbrt), 2),
    "hypot(a, b)": (binary(np.hypot), 4),
    "exp(a)": (unary(np.exp), 3),
    "exp2(a)": (unary(np.exp2), 3),
    "expm1(a)": (unary(np.expm1), 3),
    "log(a)": (unary(np.log), 3),
    "log2(a)": (unary(np.log2), 3),
    "log10(a)": (unary(np.log10), 3),
    "log1p(a)": (unary(np.log1p), 2),
    "pow(a, b)": (binary(np.power), 16),
    "sin(a)": (unary(np.sin), 4),
    "cos(a)": (unary(np.cos), 4),
    "tan(a)": (unary(np.tan), 5),
    "asin(a)": (unary(np.arcsin), 4),
    "atan2(a, b)": (binary(np.arctan2), 6),
    "tanh(a)": (unary(np.tanh), 5),
    "erf(a)": (lambda a, b, c: np.array([math.erf(x) for x in a.astype(float)]), 16),
}


def operands(dtype, seed, has_denormals):
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    patterns = np.frombuffer(random.bytes(COUNT * info.bits // 8), dtype)
    special = [0, 1, 0.5, 2.5, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    special = random.choice(special, COUNT) * random.choice([1, -1], COUNT)
    ordinary = random.normal(size=COUNT) * random.choice([1, 30], COUNT)
    values = np.choose(
        random.integers(0, 4, COUNT), [patterns, patterns, special, ordinary]
    ).astype(dtype)
    values[np.isnan(values)] = np.nan
    return values if has_denormals else np.where(abs(values) < info.tiny, dtype(0), values)


def wrong_results(found, exact, ulps, has_denormals):
    info, exact = np.finfo(found.dtype), exact.astype(np.longdouble)
    rounded = exact.astype(found.dtype)
    ulp = np.ldexp(
        np.longdouble(1), np.frexp(np.maximum(abs(exact), info.tiny))[1] - info.nmant - 1
    )
    is_right = (found == rounded) | (np.isnan(found) & np.isnan(exact))
    is_right |= np.isfinite(exact) & (abs(found - exact) <= ulps * ulp)
    if not has_denormals:
        is_right |= (found == 0) & (abs(exact) < 2 * info.tiny)
    return np.flatnonzero(~is_right)


@pytest.mark.parametrize(
    ("kind", "has_denormals"), [("float", True), ("float", False), ("double", True), ("half", True)]
)
@np.errstate(all="ignore")
def test_built_in_functions(kind, has_denormals):
    lines = [f"out[{k * COUNT} + i] = {text};" for k, text in enumerate(FUNCTIONS)]
    source = f"""
        #pragma OPENCL EXTENSION cl_khr_fp16 : enable
        typedef {kind} T;
        kernel void math(global const T* x, global const T* y, global const T* z, global T* out) {{
          const int i = get_global_id(0);
          T a = x[i], b = y[i], c = z[i], whole;
          int exponent;
          {"".join(lines)}
        }}"""
    flags = keep_denormals() if has_denormals else ["-cl-denorms-are-zero"]
    code = opencl(source, "-cl-fp32-correctly-rounded-divide-sqrt", *flags)
    inputs = [operands(TYPES[kind], seed, has_denormals) for seed in range(3)]
    (results,) = outputs_of(
        code, "math", COUNT, 256, *inputs, Out(TYPES[kind], (len(FUNCTIONS), COUNT))
    )
    failures = []
    for (text, (reference, ulps)), found in zip(FUNCTIONS.items(), results, strict=True):
        if (kind, text) == ("half", "sin(a)"):
            continue  # ROCm 5.2 tests the wrong way round, and returns NaN for every finite angle
        exact = reference(*(values.astype(np.longdouble) for values in inputs))
        wrong = wrong_results(found, exact, ulps, has_denormals)
        failures += [
            f"{text}, {len(wrong)} times: "
            f"{[x[i] for x in inputs]} gives {found[i]!r}, not {exact[i]}"
            for i in wrong[:2]
        ]
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("has_denormals", [True, False])
def test_the_denormal_mode_holds_for_operands_and_results(has_denormals):
    source = """kernel void scale(global float* x, float by) {
        x[get_global_id(0) + 2] = x[get_global_id(0)] * by; }"""
    code = opencl(source, *(keep_denormals() if has_denormals else ["-cl-denorms-are-zero"]))
    values = np.array([-1e-40, 1e-37, 0, 0], np.float32)
    for factor, flushed in (1024, 0), (1 / 1024, 1):
        (out,) = outputs_of(code, "scale", 2, 2, InOut(values), f"f32:{factor}")
        expected = values[flushed] * np.float32(factor * has_denormals)
        assert out[2 + flushed].tobytes() == expected.tobytes()


def test_native_functions_are_close():
    names = {
        "sin": np.sin,
        "cos": np.cos,
        "exp": np.exp,
        "log": np.log,
        "sqrt": np.sqrt,
        "recip": np.reciprocal,
    }
    body = "".join(f"out[{64 * k} + i] = native_{name}(x[i]);" for k, name in enumerate(names))
    code = opencl(
        f"kernel void k(global float* x, global float* out) {{ int i = get_global_id(0); {body} }}"
    )
    x = np.linspace(0.1, 9, 64, dtype=np.float32)
    (out,) = outputs_of(code, "k", 64, 64, x, Out(np.float32, (len(names), 64)))
    np.testing.assert_allclose(out, [function(x) for function in names.values()], 1e-5, 1e-5)
