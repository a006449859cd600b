// Package awsconfig finds AWS credentials by the SDK's default chain, for routes and for logins to MSK.
// Its types are safe for any goroutine.
package awsconfig

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
)

// Load reads the environment and the shared files. The result logs nothing, and its HTTPClient is a BuildableClient.
func Load(ctx context.Context, options ...func(*config.LoadOptions) error) (aws.Config, error) {
	return config.LoadDefaultConfig(ctx, append(options, config.WithLogger(logging.Nop{}), config.WithHTTPClient(awshttp.NewBuildableClient()))...)
}

// Reason says why no credentials were found, less those of the SDK's words that may hold a secret.
func Reason(err error) string {
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok { // it quotes the program's output
		return "the profile's credential_process failed, or printed no valid credentials; run it by hand to see why"
	}
	answer, ok := errors.AsType[smithy.APIError](err)
	if !ok || answer.ErrorCode() == "UnknownError" {
		return fmt.Sprintf("%.500s", err)
	}
	switch code := answer.ErrorCode(); code {
	case "AccessDenied", "ValidationError", "RegionDisabledException":
		return fmt.Sprintf("%s: %.400s", code, answer.ErrorMessage())
	default: // a complaint about a signature may quote the request, with its session token
		return fmt.Sprintf("%.100s", code)
	}
}
