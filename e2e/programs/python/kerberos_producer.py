"""Writes each line of its input with kafka-python, which logs in with the Kerberos tickets of its environment."""

import sys

from kafka import KafkaProducer


def main(bootstrap: str, topic: str) -> None:
    producer = KafkaProducer(bootstrap_servers=bootstrap, security_protocol="SASL_PLAINTEXT", sasl_mechanism="GSSAPI")
    for line in sys.stdin:
        producer.send(topic, line.rstrip("\n").encode()).get()
    producer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
