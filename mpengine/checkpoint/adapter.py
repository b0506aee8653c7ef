"""PEFT's LoRA adapters: adapter_config.json, with tensors that update or replace the base's."""

import math
import re
from pathlib import Path

from mpengine.checkpoint.files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, read_tensors
from mpengine.checkpoint.jsonfile import Settings
from mpengine.checkpoint.lora import LoraUpdate
from mpengine.checkpoint.tensors import StoredTensor, Tensors
from mpengine.errors import InputError

# Any other key that is set asks for a variant of LoRA, and is refused.
_KNOWN_KEYS = {
    # Read here.
    *("peft_type", "task_type", "base_model_name_or_path", "revision", "init_lora_weights"),
    *("r", "rank_pattern", "lora_alpha", "alpha_pattern", "use_rslora", "use_dora"),
    # These decided which tensors were saved, which the tensors themselves show.
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("modules_to_save", "bias", "ensure_weight_tying"),
    # PEFT corrects this one to suit the module, as the family's table does here.
    "fan_in_fan_out",
    # These matter only in training, or only beside a key that is refused.
    *("lora_dropout", "inference_mode", "eva_config", "runtime_config", "merge_weights"),
    *("auto_mapping", "peft_version", "megatron_core", "qalora_group_size"),
}
# The others (PiSSA, OLoRA, LoftQ, CorDA) rewrite the base's weights before training starts.
_PLAIN_INITS = (True, False, "gaussian", "eva", "orthogonal")
_PEFT_DEFAULT = 8  # of both r and lora_alpha

PEFT_PREFIX = "base_model.model."
_LORA_TENSOR = re.compile(
    r"(?P<module>.+)\.lora_(embedding_)?(?P<role>A|B|magnitude_vector)(\.default)?(\.weight)?"
)
# PEFT's names for the base's own module inside its wrapper, and for a module's trained copy.
_BASE_MODULE = re.compile(r"\.(base_layer|original_module)(?=\.)")
_TRAINED_COPY = re.compile(r"\.modules_to_save(\.default)?(?=\.)")


def read_adapter_config(folder: Path) -> Settings:
    """The adapter's settings, if merging it as LoRA or DoRA gives what PEFT computes."""
    settings = Settings.read(folder / ADAPTER_CONFIG)
    peft_type = settings.text("peft_type", "LORA")
    if peft_type != "LORA":
        raise InputError(f"{folder} holds a {peft_type!r:.40} adapter; only LORA is supported")
    if settings.text("task_type", "CAUSAL_LM") != "CAUSAL_LM":
        settings.refuse("task_type", "CAUSAL_LM")
    unsupported = [
        key for key, value in settings.values.items() if value and key not in _KNOWN_KEYS
    ]
    if settings.get("init_lora_weights", True) not in _PLAIN_INITS:
        unsupported.insert(0, "init_lora_weights")
    if unsupported:
        key = unsupported[0]
        raise InputError(
            f"{settings.path} sets {key:.40} to {settings.get(key)!r:.40}, which is not supported: "
            "merge the adapter with PEFT's merge_and_unload, and give the result"
        )
    return settings


class Adapter:
    """An adapter's tensors, under the unwrapped names of the base's tensors that they change."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings = read_adapter_config(folder)
        # The base's own tensors, which PEFT saves with an embedding that it updated or resized.
        self.base_tensors: Tensors = {}
        # Tensors that were trained whole: `modules_to_save` and `bias`.
        self.trained_tensors: Tensors = {}
        # For each updated matrix: its A, its B and, with DoRA, its magnitude_vector.
        self.factors: dict[str, Tensors] = {}
        for name, tensor in read_tensors(folder, ADAPTER_WEIGHTS).items():
            lora = _LORA_TENSOR.fullmatch(name)
            if lora:
                self.factors.setdefault(f"{lora['module']}.weight", {})[lora["role"]] = tensor
            elif _BASE_MODULE.search(name):
                self.base_tensors[_BASE_MODULE.sub("", name)] = tensor
            else:
                self.trained_tensors[_TRAINED_COPY.sub("", name)] = tensor
        if not self.factors:
            raise InputError(f"the adapter in {folder} has no lora_A and lora_B tensors")

    @property
    def has_trained_copies(self) -> bool:
        """Without any, PEFT loads each whole tensor into the base's own, which may be tied."""
        return bool(self.settings.get("modules_to_save"))

    def update_for(
        self,
        name: str,
        shape: tuple[int, ...],
        inputs_first: bool,
        base: StoredTensor | None = None,
    ) -> LoraUpdate | None:
        """The update to the base's matrix `name`. `base` is that matrix, if one file has it all."""
        if name not in self.factors:
            return None
        factors = self.factors[name]
        some_factor = next(iter(factors.values()))
        module = some_factor.name.removeprefix(PEFT_PREFIX).rpartition(".lora_")[0]
        rank = self._setting_for(module, "r", "rank_pattern")
        alpha = self._setting_for(module, "lora_alpha", "alpha_pattern")
        scale = alpha / (math.sqrt(rank) if self.settings.flag("use_rslora", False) else rank)

        if len(shape) != 2:
            raise InputError(f"{some_factor.name} in {self.folder} updates no matrix")
        inputs, outputs = shape if inputs_first else reversed(shape)
        expected = {"A": [int(rank), inputs], "B": [outputs, int(rank)]}
        if self.settings.flag("use_dora", False):
            if base is None:
                raise InputError(f"the DoRA adapter in {self.folder} needs a Hugging Face base")
            expected["magnitude_vector"] = [outputs]
        found = {role: list(factors[role].shape) for role in sorted(factors)}
        if found != expected:
            raise InputError(
                f"the adapter in {self.folder} does not fit its base or its config: "
                f"{module} has the LoRA tensors {found}, and needs {expected}"
            )
        if not all(tensor.dtype.is_floating_point for tensor in factors.values()):
            raise InputError(f"the LoRA tensors of {module} in {self.folder} are quantized")
        magnitude = factors.get("magnitude_vector")
        return LoraUpdate(inputs_first, factors["A"], factors["B"], scale, magnitude, base)

    def _setting_for(self, module: str, key: str, patterns_key: str) -> float:
        """The value of the first pattern that matches the end of the module's name, if any does."""
        patterns = self.settings.section(patterns_key)
        for pattern in patterns.values:
            try:
                if re.fullmatch(rf"(.*\.)?({pattern})", module):
                    return patterns.number(pattern)
            except re.error:
                self.settings.refuse(patterns_key, "keyed by regular expressions")
        return self.settings.number(key, _PEFT_DEFAULT)
