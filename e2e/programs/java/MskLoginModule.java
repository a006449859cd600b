import java.io.IOException;
import java.io.InputStream;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.security.Provider;
import java.security.Security;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.CallbackHandler;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import javax.security.sasl.SaslServer;
import javax.security.sasl.SaslServerFactory;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.plain.PlainLoginModule;

/**
 * Has a broker take logins with IAM as MSK does, by AWS_MSK_IAM and by OAUTHBEARER. A server on
 * loopback, whose port is the JAAS option "port", checks each signature and names the principal.
 */
public final class MskLoginModule extends PlainLoginModule {
  private static final String MECHANISM = "AWS_MSK_IAM";

  static {
    Security.addProvider(new IamProvider());
  }

  /** Is the server's callback handler for both mechanisms. */
  public static final class Checker implements AuthenticateCallbackHandler {
    private URI address;

    @Override
    public void configure(Map<String, ?> all, String mechanism, List<AppConfigurationEntry> jaas) {
      address = URI.create("http://127.0.0.1:" + jaas.get(0).getOptions().get("port") + "/msk");
    }

    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
      if (!(callbacks[0] instanceof OAuthBearerValidatorCallback login)) {
        throw new UnsupportedCallbackException(callbacks[0]);
      }
      String principal = principalOf(login.tokenValue().getBytes(StandardCharsets.UTF_8));
      long now = System.currentTimeMillis();
      login.token(new Token(login.tokenValue(), Set.of(), now + 900_000, principal, now));
    }

    @Override
    public void close() {}

    String principalOf(byte[] message) {
      try {
        var call = (HttpURLConnection) address.toURL().openConnection(Proxy.NO_PROXY);
        call.setDoOutput(true);
        call.getOutputStream().write(message);
        boolean accepted = call.getResponseCode() == HttpURLConnection.HTTP_OK;
        try (InputStream body = accepted ? call.getInputStream() : call.getErrorStream()) {
          String text = new String(body.readAllBytes(), StandardCharsets.UTF_8);
          if (!accepted) {
            throw new SaslAuthenticationException(text.strip());
          }
          return text;
        }
      } catch (IOException e) {
        throw new SaslAuthenticationException("The signature could not be checked", e);
      }
    }
  }

  private record Token(
      String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
      implements OAuthBearerToken {}

  private static final class IamProvider extends Provider {
    private static final long serialVersionUID = 1L;

    IamProvider() {
      super(MECHANISM, "1", "A stand-in for the server of " + MECHANISM);
      put("SaslServerFactory." + MECHANISM, Factory.class.getName());
    }
  }

  /** Makes a server for each login. */
  public static final class Factory implements SaslServerFactory {
    @Override
    public SaslServer createSaslServer(
        String mechanism, String protocol, String host, Map<String, ?> all, CallbackHandler calls) {
      return new Server((Checker) calls);
    }

    @Override
    public String[] getMechanismNames(Map<String, ?> all) {
      return new String[] {MECHANISM};
    }
  }

  private static final class Server implements SaslServer {
    private final Checker checker;
    private String principal;

    Server(Checker checker) {
      this.checker = checker;
    }

    @Override
    public byte[] evaluateResponse(byte[] message) {
      principal = checker.principalOf(message);
      return "{\"version\":\"2020_10_22\",\"request-id\":\"1\"}".getBytes(StandardCharsets.UTF_8);
    }

    @Override
    public String getMechanismName() {
      return MECHANISM;
    }

    @Override
    public boolean isComplete() {
      return principal != null;
    }

    @Override
    public String getAuthorizationID() {
      return principal;
    }

    @Override
    public Object getNegotiatedProperty(String name) {
      return null;
    }

    @Override
    public byte[] unwrap(byte[] incoming, int offset, int length) {
      throw new IllegalStateException("There is no security layer");
    }

    @Override
    public byte[] wrap(byte[] outgoing, int offset, int length) {
      throw new IllegalStateException("There is no security layer");
    }

    @Override
    public void dispose() {}
  }
}
