"""The methods of `kaio.Fragment` that are NumPy's reductions and scans."""

from typing import Any, Self

from kaio.dsl._core._traced_object import TracedArray

Axes = int | tuple[int, ...] | None


class Reductions(TracedArray):
    __slots__ = ()

    def _numpy(self, name: str, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def sum(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        """Add elements. Integers give 64 bits, and 16-bit floats are added as `f32`.

        Args:
            axis: The axis or axes. The default is all.
            dtype: The type of the result, if not the usual one.
            keepdims: Keep the reduced axes, with size 1.

        Returns:
            A fragment of the sums, or a number if no axis is left.
        """
        return self._numpy("sum", self, axis, dtype, keepdims=keepdims)

    def prod(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        """Multiply elements, with the types of `sum`.

        Args:
            axis: The axis or axes. The default is all.
            dtype: The type of the result, if not the usual one.
            keepdims: Keep the reduced axes, with size 1.

        Returns:
            A fragment of the products, or a number if no axis is left.
        """
        return self._numpy("prod", self, axis, dtype, keepdims=keepdims)

    def mean(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        """Average elements. Integers give the default float.

        Args:
            axis: The axis or axes. The default is all.
            dtype: The type of the result, if not the usual one.
            keepdims: Keep the reduced axes, with size 1.

        Returns:
            A fragment of the means, or a number if no axis is left.
        """
        return self._numpy("mean", self, axis, dtype, keepdims=keepdims)

    def var(
        self, axis: Axes = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False
    ) -> Any:
        """Find the variance of elements.

        Args:
            axis: The axis or axes. The default is all.
            dtype: The type of the result, if not the usual one.
            ddof: The divisor is the number of elements less this.
            keepdims: Keep the reduced axes, with size 1.

        Returns:
            A fragment of the variances, or a number if no axis is left.
        """
        return self._numpy("var", self, axis, dtype, ddof=ddof, keepdims=keepdims)

    def std(
        self, axis: Axes = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False
    ) -> Any:
        """Find the standard deviation of elements.

        Args:
            axis: The axis or axes. The default is all.
            dtype: The type of the result, if not the usual one.
            ddof: The divisor is the number of elements less this.
            keepdims: Keep the reduced axes, with size 1.

        Returns:
            A fragment of the deviations, or a number if no axis is left.
        """
        return self._numpy("std", self, axis, dtype, ddof=ddof, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Any:
        """Find the greatest element. A NaN wins.

        Args:
            axis: The axis or axes. The default is all.
            keepdims: Keep the reduced axes, with size 1.

        Returns:
            A fragment of the maxima, or a number if no axis is left.
        """
        return self._numpy("max", self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Any:
        """Find the least element. A NaN wins.

        Args:
            axis: The axis or axes. The default is all.
            keepdims: Keep the reduced axes, with size 1.

        Returns:
            A fragment of the minima, or a number if no axis is left.
        """
        return self._numpy("min", self, axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Any:
        """Say whether any element is true.

        Args:
            axis: The axis or axes. The default is all.
            keepdims: Keep the reduced axes, with size 1.

        Returns:
            A fragment of booleans, or a number if no axis is left.
        """
        return self._numpy("any", self, axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Any:
        """Say whether all elements are true.

        Args:
            axis: The axis or axes. The default is all.
            keepdims: Keep the reduced axes, with size 1.

        Returns:
            A fragment of booleans, or a number if no axis is left.
        """
        return self._numpy("all", self, axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        """Find the position of the first greatest element, or of the first NaN.

        Args:
            axis: The axis. The default counts through all, in C order.
            keepdims: Keep the reduced axes, with size 1.

        Returns:
            A fragment of `i64`, or a number if no axis is left.
        """
        return self._numpy("argmax", self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        """Find the position of the first least element, or of the first NaN.

        Args:
            axis: The axis. The default counts through all, in C order.
            keepdims: Keep the reduced axes, with size 1.

        Returns:
            A fragment of `i64`, or a number if no axis is left.
        """
        return self._numpy("argmin", self, axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None, dtype: Any = None) -> Self:
        """Add each element to all that come before it along an axis.

        Args:
            axis: The axis. The default flattens the fragment first.
            dtype: The type of the result, if not that of `sum`.

        Returns:
            The running results.
        """
        return self._numpy("cumsum", self, axis, dtype)  # type: ignore[no-any-return]

    def cumprod(self, axis: int | None = None, dtype: Any = None) -> Self:
        """Multiply each element with all that come before it along an axis.

        Args:
            axis: The axis. The default flattens the fragment first.
            dtype: The type of the result, if not that of `prod`.

        Returns:
            The running results.
        """
        return self._numpy("cumprod", self, axis, dtype)  # type: ignore[no-any-return]
