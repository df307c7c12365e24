"""The fields of `gshard_builder` that lingo accepts and does not act on."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

from lingo import config
from lingo.compat import _adapting

# Each class has those that leave the maths alone, and then those that would change it.
MOE_BUILDER = (
  dict.fromkeys(
    [
      'device_mesh',
      'weight_split_dims_mapping',
      'activation_split_dims_mapping',
      'attention_logits_dtype',
      'mask_dtype',
      'gating_logits_dtype',
      'model_dim_reshape_segments',
    ]
  )
  | {
    'deterministic_dropout': False,
    'attention_combine_qkv': True,
    'rope_emb_max_timescale': 10000.0,
    'second_expert_threshold': 0.0,
    'label_smoothing': 0.1,
    'inflate_universal_relative_bias_to_match_batch_dimension': False,
    'use_xla_dynamic_update_slice': True,
  },
  {
    'mdha_rope': False,
    'use_rotary_position_emb': False,
    'second_expert_policy': 'all',
    'gating_func': 'top_2',
    'conv_vars_reshape': False,
    'use_fused_depthwise_conv_autoregressive': False,
    'decoder_skip_causal_mask': False,
    'decoder_bidirectional_relative_attention': False,
    'final_norm_type': 'ln',
  },
)
DENSE_BUILDER = (
  dict.fromkeys(
    ['device_mesh_shape', 'emb_w_split', 'kv_mhd_w_split', 'one_hot_ids_split']
  )
  | {f'{k}_split': [0, -1, -1, -1] for k in ('egcm', 'gecm', 'gsec', 'gecs')}
  | {
    f'{k}_split': [0, -1, -1]
    for k in ('emb_out', 'blm', 'gec', 'eah', 'eam', 'emh', 'ehm', 'logits')
  }
  | {
    'mhd_w_split': [0, 1, -1],
    'mh_wi_split': [0, 1],
    'hm_wo_split': [1, 0],
    'qkv_split': [0, -1, 1, -1],
    'blh_split': [0, -1, 1],
    'experimental_fix_split_dims_mapping': False,
  },
  {
    'scale_input_embedding_by_dim': False,
    'softplus_scale_q': False,
    'ff_use_bias': False,
  },
)
UNI_TRANSFORMER = (
  {
    'debug': False,
    'batch_size': None,
    'sequence_length': None,
    'enable_tpu_summary': True,
    'hidden_dim_reshape_segments': 4,
    'num_spmd_pipeline_microbatches': None,
    'decoder_max_steps': 64,
    'decoder_beam_size': 4,
    'decoder_eos_id': 1,
    'decoder_bos_id': 0,
    'pos_emb_max_timescale': 10000.0,
  },
  {
    'sub_layer_types': None,
    'sinusoid_positional_embedding': False,
    'use_per_layer_vars_for_recurrent': False,
    'num_spmd_pipeline_stages': 1,
    'norm_type': 'ln',
    'norm_policy': 'pre',
    'multi_dconv_head_att': False,
    'start_layer_id': 0,
    'has_embedding_layer': True,
    'has_final_layer': True,
    'is_quantize': False,
    'use_log_softmax_normalization': True,
  },
)


def Define(
  p: config.Params, unneeded: Mapping[str, Any], refused: Mapping[str, Any]
) -> None:
  _adapting.DefineUnneeded(p, copy.deepcopy(unneeded))
  _adapting.DefineRefused(p, **refused)


Require = functools.partial(_adapting.Require, 'gshard_builder')
