import io.kroxylicious.proxy.KafkaProxy;
import io.kroxylicious.proxy.config.ConfigParser;
import io.kroxylicious.proxy.config.Configuration;
import io.kroxylicious.proxy.internal.config.Features;

/** Serves the YAML config in its argument until it is killed. The runtime's jar has no main. */
public final class RunKroxylicious {
  private RunKroxylicious() {}

  /** Exits with an exception if the config is wrong or a port is taken. */
  public static void main(String[] args) {
    ConfigParser parser = new ConfigParser();
    Configuration config = parser.parseConfiguration(args[0]);
    new KafkaProxy(parser, config, Features.defaultFeatures()).startup().block();
  }
}
