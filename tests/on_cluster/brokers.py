"""Three real brokers that can be killed, frozen, stopped and started again."""

import contextlib

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.broker import HOST, QUICK, available_ports, java_nodes, settings
from tests.kafka.cluster import eventually

SIZE = 3


class Brokers:
    def __init__(self, nodes, ports):
        self.nodes = nodes
        """By their ids."""
        self.address = ",".join(f"{HOST}:{port}" for port in ports)
        client = {"bootstrap.servers": self.address, "log_level": 0, "reconnect.backoff.max.ms": 200}
        self.admin = AdminClient(client)

    def are_whole(self):
        """Every broker is up, and has every record of its partitions."""
        for node in self.nodes:
            node.require_alive()
        try:
            cluster = self.admin.list_topics(timeout=1)
        except KafkaException:
            return False
        partitions = [part for topic in cluster.topics.values() for part in topic.partitions.values()]
        in_step = all(part.leader >= 0 and len(part.isrs) == len(part.replicas) for part in partitions)
        return len(cluster.brokers) == SIZE and in_step

    def heal(self):
        for node in self.nodes:
            if node.process.poll() is not None:
                node.start()
        eventually(self.are_whole, "three brokers in step", seconds=240)

    def leader(self, topic, partition=0):
        return self.nodes[self.admin.list_topics(topic, 30).topics[topic].partitions[partition].leader]

    def coordinator(self, group):
        (described,) = self.admin.describe_consumer_groups([group], request_timeout=30).values()
        return self.nodes[described.result().coordinator.id]


@contextlib.contextmanager
def three_brokers():
    """Their default for new topics is Kafka's own: one copy."""
    ports = available_ports(2 * SIZE)
    clients, controllers = ports[:SIZE], ports[SIZE:]
    shared = QUICK | {
        "controller.quorum.voters": ",".join(f"{n}@{HOST}:{port}" for n, port in enumerate(controllers)),
        "offsets.topic.replication.factor": SIZE,
        "transaction.state.log.replication.factor": SIZE,
        "transaction.state.log.min.isr": 2,
        "auto.leader.rebalance.enable": "false",
    }
    each = [settings(clients[n], controllers[n]) | shared | {"node.id": n} for n in range(SIZE)]
    with java_nodes(each) as nodes:
        brokers = Brokers(nodes, clients)
        brokers.heal()
        yield brokers
