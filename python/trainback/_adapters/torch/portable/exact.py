"""The operators that stay PyTorch's, since no vector width, thread count or compiler moves them.

Names stand without the underscore of the form that works in place.
"""

_MOVE = """
    _assert_async _convert_indices_from_coo_to_csr _convert_indices_from_csr_to_coo
    _efficientzerotensor _functional_assert_async _fused_sdp_choice _local_scalar_dense
    _reshape_alias _stack _to_sparse _to_sparse_csr _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d as_strided cat channel_shuffle complex
    conj_physical empty empty_strided eye fill flip from_file gather im2col index index_fill
    index_select is_set_to masked_fill masked_scatter masked_select narrow_copy
    native_channel_shuffle nonzero nonzero_static pixel_shuffle pixel_unshuffle reflection_pad1d
    reflection_pad2d reflection_pad3d repeat_interleave replication_pad1d replication_pad2d
    replication_pad3d resize roll set take tril tril_indices triu triu_indices unfold
    upsample_nearest1d upsample_nearest2d upsample_nearest3d view view_as_complex view_as_real where
    zero
"""

_COMPARE = """
    _aminmax _cummax_helper _cummin_helper _unique _unique2 adaptive_max_pool2d adaptive_max_pool3d
    all amax amin aminmax any argmax argmin bucketize clamp clamp_max clamp_min count_nonzero eq
    equal fmax fmin ge gt hardshrink hardshrink_backward hardtanh hardtanh_backward heaviside isin
    isnan isneginf isposinf kthvalue le logical_and logical_not logical_or logical_xor lt max
    max_pool2d_with_indices max_pool3d_with_indices maximum median min minimum mode nan_to_num
    nanmedian ne relu searchsorted sign signbit softshrink_backward threshold threshold_backward
    topk unique_consecutive unique_dim unique_dim_consecutive
"""

_INTEGERS = """
    __ilshift__ __irshift__ __lshift__ __rshift__ bitwise_and bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor gcd lcm random randperm
"""

# No product feeds a sum, so there is nothing for a compiler to fuse.
_ROUND_EACH_STEP = """
    _amp_foreach_non_finite_check_and_unscale _amp_update_scale _prelu_kernel _prelu_kernel_backward
    ceil copysign floor floor_divide fmod frac frexp hardsigmoid hardsigmoid_backward hardswish
    leaky_relu leaky_relu_backward neg nextafter nll_loss2d_backward nll_loss_backward remainder
    round softshrink trunc
"""

# One thread adds up each result, in the order of its terms.
_ADD_IN_ORDER = """
    _adaptive_avg_pool2d _adaptive_avg_pool2d_backward _adaptive_avg_pool3d
    _adaptive_avg_pool3d_backward _upsample_nearest_exact1d_backward
    _upsample_nearest_exact2d_backward _upsample_nearest_exact3d_backward adaptive_avg_pool2d
    adaptive_avg_pool3d adaptive_avg_pool3d_backward adaptive_max_pool2d_backward
    adaptive_max_pool3d_backward avg_pool2d avg_pool2d_backward avg_pool3d avg_pool3d_backward
    bincount col2im cumsum max_pool2d_with_indices_backward max_pool3d_with_indices_backward
    reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
    replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward scatter
    unfold_backward upsample_nearest1d_backward upsample_nearest2d_backward
    upsample_nearest3d_backward
"""

DENSE = frozenset((_MOVE + _COMPARE + _INTEGERS + _ROUND_EACH_STEP + _ADD_IN_ORDER).split())

# For tensors that are sparse, quantized, nested or in oneDNN's layout: making and reading them.
_STRUCTURE = """
    _coalesced _dimI _dimV _indices _nnz _sparse_coo_tensor_with_dims
    _sparse_coo_tensor_with_dims_and_tensors _values ccol_indices clone col_indices copy
    copy_sparse_to_sparse crow_indices dense_dim empty empty_like indices is_coalesced is_pinned
    resize resize_as_sparse row_indices sparse_dim sparse_resize sparse_resize_and_clear values zero
    zeros
"""

OTHER_LAYOUTS = frozenset(_STRUCTURE.split())

# These move bytes between processes and add them up element by element, or compute nothing.
NAMESPACES = frozenset({"c10d", "_c10d_functional", "c10d_functional", "profiler"})
