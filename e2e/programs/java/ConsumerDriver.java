import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Drives a KafkaConsumer. */
final class ConsumerDriver extends Driver implements ConsumerRebalanceListener {
  private static final Duration POLL = Duration.ofMillis(100);
  private static final Duration PAUSE_AFTER_ERROR = Duration.ofMillis(500);

  private final Properties settings;
  private final JsonNode opening;
  private KafkaConsumer<String, String> consumer;
  private int room;

  ConsumerDriver(Properties settings, JsonNode opening) {
    this.settings = settings;
    this.opening = opening;
    this.room = opening.get("limit").asInt();
  }

  @Override
  boolean poll() {
    if (consumer == null || room <= 0) {
      return false;
    }
    try {
      for (ConsumerRecord<String, String> read : consumer.poll(POLL)) {
        room--;
        report(read);
      }
    } catch (RuntimeException e) {
      emit(describe(event("error"), e));
      LockSupport.parkNanos(PAUSE_AFTER_ERROR.toNanos());
    }
    return true;
  }

  @Override
  void obey(JsonNode command) {
    if (!command.has("records")) {
      super.obey(command);
      return;
    }
    int id = command.get("id").asInt();
    JsonNode place = command.get("records").get(0);
    TopicPartition partition =
        new TopicPartition(place.get("topic").asText(), place.get("partition").asInt());
    try {
      if (command.get("op").asText().equals("seek")) {
        consumer.seek(partition, place.get("offset").asLong());
      }
      done(id, consumer.position(partition), null);
    } catch (RuntimeException e) {
      done(id, 0, e);
    }
  }

  @Override
  void call(String op) {
    switch (op) {
      case "open" -> open();
      case "commit" -> consumer.commitSync();
      case "close" -> close();
      default -> throw new IllegalArgumentException("a consumer cannot " + op);
    }
  }

  private void open() {
    consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    List<String> topics = new ArrayList<>();
    opening.get("topics").forEach(topic -> topics.add(topic.asText()));
    List<TopicPartition> assigned = new ArrayList<>();
    for (JsonNode p : opening.get("assign")) {
      assigned.add(new TopicPartition(p.get("topic").asText(), p.get("partition").asInt()));
    }
    if (assigned.isEmpty()) {
      consumer.subscribe(topics, this);
    } else {
      consumer.assign(assigned);
    }
  }

  private void close() {
    KafkaConsumer<String, String> closing = consumer;
    consumer = null;
    closing.close();
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
    rebalance("assigned", partitions);
  }

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
    rebalance("revoked", partitions);
  }

  private static void rebalance(String type, Collection<TopicPartition> partitions) {
    ObjectNode event = event(type);
    ArrayNode list = event.putArray("partitions");
    partitions.forEach(
        p -> list.addObject().put("topic", p.topic()).put("partition", p.partition()));
    emit(event);
  }

  private static void report(ConsumerRecord<String, String> read) {
    ObjectNode event = event("record");
    ArrayNode headers =
        event.putObject("record")
            .put("topic", read.topic())
            .put("partition", read.partition())
            .put("offset", read.offset())
            .put("key", read.key())
            .put("value", read.value())
            .put("tombstone", read.value() == null)
            .putArray("headers");
    for (Header header : read.headers()) {
      byte[] value = header.value() == null ? new byte[0] : header.value();
      headers.addObject()
          .put("key", header.key())
          .put("value", new String(value, StandardCharsets.UTF_8));
    }
    emit(event);
  }
}
