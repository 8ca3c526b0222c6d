"""A SIMD vector of eight float64 values for Numba code, and the decorators that compile kernels.

Numba vectorizes neither `exp` nor short loops. LLVM maps this vector type onto the registers of the host processor.
Functions named `emit_*` run at compile time and append LLVM instructions to `builder`.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model
from numpy.polynomial import Chebyshev, Polynomial

from emcore.engine.kernels.cache import enable_caching

SIMD_WIDTH = 8
FLOAT_VECTOR = ir.VectorType(ir.DoubleType(), SIMD_WIDTH)
REGISTER_VECTOR = ir.VectorType(ir.DoubleType(), 8 if "+avx512f" in get_host_cpu_features() else 4)
"""For a loop that needs nearly all registers."""
INTEGER_VECTOR = ir.VectorType(ir.IntType(64), SIMD_WIDTH)
_LANE_INDICES = ir.VectorType(ir.IntType(32), SIMD_WIDTH)

MANTISSA_BITS = 52
EXPONENT_BIAS = 1023
EXP_UNDERFLOW_ARGUMENT = -500.0
"""`exp` returns exactly 0 below this, which keeps slow denormal numbers out of the sums."""

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def compile_kernel(function: FunctionT) -> FunctionT:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return cast(FunctionT, enable_caching(_compile(function, nogil=True)))


def compile_helper(function: FunctionT) -> FunctionT:
    """Compile a function that only kernels call. Omitting the Python wrapper shortens compilation."""
    return _compile(function, no_cpython_wrapper=True, _nrt=True)


def compile_borrowing_helper(function: FunctionT) -> FunctionT:
    """Compile a helper that neither allocates nor returns an array, and so needs no atomic reference counts."""
    return _compile(function, no_cpython_wrapper=True, _nrt=False)


def _compile(function: FunctionT, **options: Any) -> FunctionT:
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(FunctionT, njit(**options)(function))


def define_intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function for kernels from `typer`, which returns its signature and its code generator."""
    return cast(Callable[..., Any], intrinsic(typer))


class VectorType(types.Type):
    """The Numba type of a SIMD vector."""


vector_type = VectorType("Vector")
register_model(VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, FLOAT_VECTOR))


def emit_broadcast(builder: Any, scalar: Any) -> Any:
    first_lane = builder.insert_element(FLOAT_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, _LANE_INDICES(None))


def emit_load(builder: Any, pointer: Any, vector: Any = FLOAT_VECTOR) -> Any:
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=8)


def emit_store(builder: Any, vector: Any, pointer: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, FLOAT_VECTOR.as_pointer()), align=8)


def emit_multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return _emit_llvm_call(builder, "fmuladd", [left, right, addend], addend.type)


def emit_sum_lanes(builder: Any, vector: Any) -> Any:
    zero = ir.DoubleType()(-0.0)
    return _emit_llvm_call(builder, "vector.reduce.fadd", [zero, vector], zero.type, flags=("reassoc",))


def emit_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: list[Any]) -> Any:
    array_struct = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, array_struct, index)


def _emit_llvm_call(
    builder: Any, name: str, arguments: list[Any], return_type: Any, flags: tuple[str, ...] = ()
) -> Any:
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{arguments[-1].type.count}f64")
    return builder.call(function, arguments, fastmath=flags)


def _emit_element_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return the address of `array[index]` for an intrinsic whose arguments begin with `array, index`."""
    array, index = arguments[:2]
    array_type, index_types = signature.args[:2]
    typed_index = zip(cgutils.unpack_tuple(builder, index), index_types, strict=True)
    integer_index = [context.cast(builder, value, value_type, types.intp) for value, value_type in typed_index]
    return emit_pointer(context, builder, array_type, array, integer_index)


@define_intrinsic
def load(_typing_context: Any, array: Any, index: Any) -> Any:
    """Load SIMD_WIDTH consecutive elements of a C-contiguous array, starting at the tuple `index`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_load(builder, _emit_element_pointer(context, builder, signature, arguments))

    return vector_type(array, index), emit


@define_intrinsic
def store(_typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` in consecutive elements of a C-contiguous array, starting at the tuple `index`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_store(builder, arguments[-1], _emit_element_pointer(context, builder, signature, arguments))

    return types.void(array, index, vector_type), emit


@define_intrinsic
def add_to(_typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add `vector` to consecutive elements of a C-contiguous array, starting at the tuple `index`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _emit_element_pointer(context, builder, signature, arguments)
        emit_store(builder, builder.fadd(emit_load(builder, pointer), arguments[-1], flags=("contract",)), pointer)

    return types.void(array, index, vector_type), emit


@define_intrinsic
def load_transposed(_typing_context: Any, array: Any, row: Any, column: Any) -> Any:
    """Return the columns of the square block of a C-contiguous matrix at (`row`, `column`), as a tuple of vectors."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, first_row, first_column = arguments
        rows = [builder.add(first_row, first_row.type(offset)) for offset in range(SIMD_WIDTH)]
        pointers = [emit_pointer(context, builder, signature.args[0], matrix, [row, first_column]) for row in rows]
        vectors = [emit_load(builder, pointer) for pointer in pointers]
        # Each round swaps one bit of the row index with the same bit of the lane index.
        for bit in (1 << power for power in range(SIMD_WIDTH.bit_length() - 1)):
            low_lanes = [SIMD_WIDTH + (lane ^ bit) if lane & bit else lane for lane in range(SIMD_WIDTH)]
            masks = _LANE_INDICES(low_lanes), _LANE_INDICES([lane + bit for lane in low_lanes])
            vectors = [
                builder.shuffle_vector(vectors[index & ~bit], vectors[index | bit], masks[bool(index & bit)])
                for index in range(SIMD_WIDTH)
            ]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(vector_type, SIMD_WIDTH)(array, types.intp, types.intp), emit


@define_intrinsic
def disable_loop_unrolling(_typing_context: Any) -> Any:
    """Stop LLVM from unrolling the caller's loops. For short loops, unrolling slows both compilation and execution."""

    def emit(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> None:
        builder.function.attributes.add("optsize")
        builder.function.attributes.add("noinline")

    return types.void(), emit


@define_intrinsic
def fetch_and_increment(_typing_context: Any, counter: Any) -> Any:
    """Return `counter[0]` and add 1 to it, as one operation that other threads cannot interleave with."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.make_array(signature.args[0])(context, builder, *arguments).data
        return builder.atomic_rmw("add", pointer, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), emit


@define_intrinsic
def broadcast(_typing_context: Any, scalar: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit_broadcast(builder, *arguments)

    return vector_type(types.float64), emit


@define_intrinsic
def sum_lanes(_typing_context: Any, vector: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit_sum_lanes(builder, *arguments)

    return types.float64(vector_type), emit


@define_intrinsic
def get_lane(_typing_context: Any, vector: Any, index: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return types.float64(vector_type, types.intp), emit


@define_intrinsic
def maximum(_typing_context: Any, left: Any, right: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return vector_type(vector_type, vector_type), emit


@define_intrinsic
def minimum(_typing_context: Any, left: Any, right: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments), *arguments)

    return vector_type(vector_type, vector_type), emit


def _overload_arithmetic(operators: list[Callable[..., Any]], instruction: str) -> None:
    """Implement `operators` between two vectors, or between a vector and a float, with one LLVM instruction."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        operands = [value if value.type == FLOAT_VECTOR else emit_broadcast(builder, value) for value in arguments]
        return getattr(builder, instruction)(*operands, flags=("contract",))

    @define_intrinsic
    def apply_instruction(_typing_context: Any, left: Any, right: Any) -> Any:
        return vector_type(left, right), emit

    # Numba requires this function and its result to have identical signatures, including annotations.
    def select_implementation(left, right):  # type: ignore[no-untyped-def]
        if vector_type in (left, right):
            return lambda left, right: apply_instruction(left, right)
        return None

    for python_operator in operators:
        overload(python_operator)(select_implementation)


_overload_arithmetic([operator.add, operator.iadd], "fadd")
_overload_arithmetic([operator.sub, operator.isub], "fsub")
_overload_arithmetic([operator.mul, operator.imul], "fmul")
_overload_arithmetic([operator.truediv, operator.itruediv], "fdiv")

_MANTISSA_SHIFT = INTEGER_VECTOR([MANTISSA_BITS] * SIMD_WIDTH)


def _make_constant(value: float) -> Any:
    return FLOAT_VECTOR([value] * SIMD_WIDTH)


def _emit_polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Evaluate Σ coefficients[i] xⁱ by Horner's scheme, with the even and the odd powers as two independent chains."""
    square = builder.fmul(x, x)

    def emit_chain(chain: list[float]) -> Any:
        constants = map(_make_constant, reversed(chain))
        return reduce(lambda total, constant: emit_multiply_add(builder, total, square, constant), constants)

    return emit_multiply_add(builder, emit_chain(coefficients[1::2]), x, emit_chain(coefficients[::2]))


def _fit_exp2_coefficients() -> list[float]:
    """Return a near-minimax polynomial for 2ˣ on [-1/2, 1/2]. It is exactly 1 at 0."""
    quotient = Chebyshev.interpolate(lambda x: np.expm1(x * math.log(2)) / x, 9, domain=[-0.5, 0.5])
    return [1.0, *np.real(quotient.truncate(9).convert(kind=Polynomial).coef)]


@define_intrinsic
def exp(_typing_context: Any, vector: Any) -> Any:
    """Compute exp(x) for x <= 0, with a relative error of about 1e-13."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        (x,) = arguments
        exponent = builder.fmul(x, _make_constant(1 / math.log(2)))
        # Adding 1.5 * 2^52 rounds the exponent to an integer, and leaves that integer in the low bits.
        rounding_offset = _make_constant(1.5 * 2.0**MANTISSA_BITS)
        shifted = builder.fadd(exponent, rounding_offset)
        remainder = builder.fsub(exponent, builder.fsub(shifted, rounding_offset))
        exponent_bits = builder.shl(builder.bitcast(shifted, INTEGER_VECTOR), _MANTISSA_SHIFT)
        series_bits = builder.bitcast(_emit_polynomial(builder, remainder, _fit_exp2_coefficients()), INTEGER_VECTOR)
        result = builder.bitcast(builder.add(series_bits, exponent_bits), FLOAT_VECTOR)
        is_in_range = builder.fcmp_ordered(">", x, _make_constant(EXP_UNDERFLOW_ARGUMENT))
        return builder.select(is_in_range, result, _make_constant(0.0))

    return vector_type(vector_type), emit


@define_intrinsic
def log(_typing_context: Any, vector: Any) -> Any:
    """Compute ln(x) with a relative error of about 1e-15. The result is NaN unless x > 0."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        (x,) = arguments
        # x = 2^e m, with m within a factor sqrt(2) of 1, and ln m = 2 atanh((m - 1) / (m + 1)).
        scaled_bits = builder.bitcast(builder.fmul(x, _make_constant(math.sqrt(2))), INTEGER_VECTOR)
        biased_exponent = builder.lshr(scaled_bits, _MANTISSA_SHIFT)
        # Writing an integer into the mantissa of 2^52 converts it to a float.
        offset_bits = builder.bitcast(_make_constant(2.0**MANTISSA_BITS), INTEGER_VECTOR)
        offset_exponent = builder.bitcast(builder.or_(biased_exponent, offset_bits), FLOAT_VECTOR)
        exponent = builder.fsub(offset_exponent, _make_constant(2.0**MANTISSA_BITS + EXPONENT_BIAS))
        power = builder.bitcast(builder.shl(biased_exponent, _MANTISSA_SHIFT), FLOAT_VECTOR)
        ratio = builder.fdiv(builder.fsub(x, power), builder.fadd(x, power))
        series = _emit_polynomial(builder, builder.fmul(ratio, ratio), [2 / (2 * i + 1) for i in range(10)])
        result = emit_multiply_add(builder, exponent, _make_constant(math.log(2)), builder.fmul(ratio, series))
        is_positive = builder.fcmp_ordered(">", x, _make_constant(0.0))
        return builder.select(is_positive, result, _make_constant(math.nan))

    return vector_type(vector_type), emit
