package aws

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	sdkhttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"golang.org/x/sync/semaphore"

	"penstock/internal/awsconfig"
	"penstock/internal/backoff"
)

// Client sends the messages of one route.
type Client struct {
	config  Config
	slots   *semaphore.Weighted // one for each call under way
	backoff backoff.Policy

	mu       sync.Mutex
	services *services // nil until the SDK's config has loaded
}

// services makes single calls.
type services struct {
	region      string
	transport   *http.Transport
	sqs         *sqs.Client
	sns         *sns.Client
	kinesis     *kinesis.Client
	eventBridge *eventbridge.Client
	lookups     lookupCache
}

// NewClient does no I/O: the first call loads the SDK's config.
func NewClient(c Config) *Client {
	c.fillDefaults()
	return &Client{config: c, slots: semaphore.NewWeighted(int64(c.ParallelRequests)), backoff: backoff.Policy{First: firstBackoff, Max: maxBackoff, Jitter: 0.25}}
}

// Close drops the idle connections. A Send that is under way goes on.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.services != nil {
		c.services.transport.CloseIdleConnections()
	}
}

// call makes one batch call. It gives a result for each message, or an error for all.
func (c *Client) call(ctx context.Context, batch []*Message) ([]error, error) {
	if err := c.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.slots.Release(1)
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	s, err := c.load(ctx)
	if err != nil {
		return nil, &failure{kind: down, text: fmt.Sprintf("loading the AWS SDK's config: %v", err)}
	}
	to := batch[0].destination
	to.region = cmp.Or(to.region, s.region)
	switch {
	case to.region == "":
		return nil, &failure{kind: down, text: "there is no region; set aws.region in the route, or AWS_REGION"}
	case to.service == serviceSQS:
		return s.sendToQueue(ctx, to, batch)
	case to.service == serviceKinesis:
		return s.putRecords(ctx, to, batch)
	case to.service == serviceEventBridge:
		return s.putEvents(ctx, to, batch)
	case batch[0].destination == phones:
		return s.sendSMS(ctx, batch[0])
	}
	return s.publish(ctx, to, batch)
}

func (c *Client) load(ctx context.Context) (_ *services, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.services == nil {
		c.services, err = loadServices(ctx, c.config)
	}
	return c.services, err
}

func loadServices(ctx context.Context, c Config) (*services, error) {
	options := []func(*config.LoadOptions) error{config.WithRegion(c.Region)}
	if c.AccessKeyID != "" {
		options = append(options, config.WithCredentialsProvider(
			credentials.NewStaticCredentialsProvider(string(c.AccessKeyID), string(c.SecretAccessKey), string(c.SessionToken))))
	}
	loaded, err := awsconfig.Load(ctx, options...)
	if err != nil {
		return nil, err
	}
	// The SDK's transport has any AWS_CA_BUNDLE by now, but only a copy can be closed.
	transport := loaded.HTTPClient.(*sdkhttp.BuildableClient).GetTransport()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = maxParallelRequests, c.ParallelRequests
	loaded.HTTPClient = &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	loaded.Credentials = credentialsAsSinkFailures(loaded.Credentials)
	// Send retries, since the SDK would not retry single entries.
	loaded.Retryer, loaded.RetryMaxAttempts = func() sdk.Retryer { return sdk.NopRetryer{} }, 0
	// It is set for each service, to win over AWS_ENDPOINT_URL_SQS and its like.
	endpoint := func(base **string) { *base = cmp.Or(orNil(c.Endpoint), *base) }
	return &services{
		region:      loaded.Region,
		transport:   transport,
		sqs:         sqs.NewFromConfig(loaded, func(o *sqs.Options) { endpoint(&o.BaseEndpoint) }),
		sns:         sns.NewFromConfig(loaded, func(o *sns.Options) { endpoint(&o.BaseEndpoint) }),
		kinesis:     kinesis.NewFromConfig(loaded, func(o *kinesis.Options) { endpoint(&o.BaseEndpoint) }),
		eventBridge: eventbridge.NewFromConfig(loaded, func(o *eventbridge.Options) { endpoint(&o.BaseEndpoint) }),
		lookups:     lookupCache{entries: map[destination]*lookupEntry{}},
	}, nil
}

// credentialsAsSinkFailures keeps an error of STS or SSO, whose codes are those of the
// other services, from passing for the fault of a record.
func credentialsAsSinkFailures(provider sdk.CredentialsProvider) sdk.CredentialsProviderFunc {
	return func(ctx context.Context) (sdk.Credentials, error) {
		found, err := provider.Retrieve(ctx)
		if err == nil {
			return found, nil
		}
		f := &failure{kind: down, text: "getting credentials: " + awsconfig.Reason(err)}
		if classify(err).kind == transient {
			f.kind = transient
		}
		return found, f
	}
}
