"""The formats that `tuner import` and `tuner export --into` know."""

from tuner.deploy.formats.compose import Compose
from tuner.deploy.formats.engine_config import EngineConfig
from tuner.deploy.formats.format import DeploymentFormat
from tuner.deploy.formats.kserve import InferenceService, LlmInferenceService
from tuner.deploy.formats.kubernetes import Kubernetes
from tuner.deploy.formats.llm_d import LlmD
from tuner.deploy.formats.production_stack import ProductionStack
from tuner.deploy.formats.ray_serve import RayServe
from tuner.deploy.formats.skypilot import SkyPilot
from tuner.deploy.formats.vllm_chart import VllmChart
from tuner.deploy.formats.vllm_runtime import VllmRuntime

FORMATS: list[DeploymentFormat] = [
    ProductionStack(),
    VllmRuntime(),
    VllmChart(),
    LlmD(),
    InferenceService(),
    LlmInferenceService(),
    RayServe(),
    SkyPilot(),
    Compose(),
    Kubernetes(),
    EngineConfig(),
]
