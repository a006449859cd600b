"""Writes each line of its input with kafka-python, logged in with the environment's Kerberos keytab."""

import sys

from kafka import KafkaProducer


def main(bootstrap: str, topic: str) -> None:
    producer = KafkaProducer(
        bootstrap_servers=bootstrap, security_protocol="SASL_PLAINTEXT", sasl_mechanism="GSSAPI"
    )
    for line in sys.stdin:
        producer.send(topic, line.rstrip("\n").encode()).get()
    producer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
