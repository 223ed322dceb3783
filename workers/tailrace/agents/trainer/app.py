"""The trainer's Faust app: one agent that serves retraining requests."""

from tailrace.agents.batch_app import App, batch_app
from tailrace.agents.trainer.trainer import Trainer
from tailrace.kafka.failures import patiently
from tailrace.kafka.rights import trainer_rights
from tailrace.kafka.settings import KafkaSettings
from tailrace.kafka.topics import Topics
from tailrace.monitoring.monitor import Monitor
from tailrace.state.keys import state_keys
from tailrace.topology import Topology
from tailrace.topology.retraining import Retrain
from tailrace.training.candidates import check_candidates
from tailrace.training.ray_host import RayHostSettings


def start_trainer(
    topology: Topology, retrain: Retrain, brokers: str | None, ray_address: str | None
) -> Trainer:
    kafka = KafkaSettings(topology, brokers)
    keys = state_keys(loopback=kafka.is_loopback)
    check_candidates(topology, retrain)
    topics = Topics(topology, kafka)
    partitions = patiently(topics.prepare)
    patiently(lambda: topics.require(trainer_rights(topology)))
    return Trainer(RayHostSettings(topology, retrain, kafka, partitions, ray_address), keys)


def build_app(trainer: Trainer, monitor: Monitor) -> App:
    return batch_app(trainer.name, "retrain", trainer, monitor, trainer.meter)
