package s3store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/ebbstream/ebb/internal/s3url"
)

// defaultRegion is what servers that have no regions expect in a signature.
const defaultRegion = "us-east-1"

// loadConfig reads the AWS settings from the environment and the shared files.
func loadConfig(ctx context.Context, loc s3url.Location) (aws.Config, error) {
	// Credential providers keep this client. They call rarely, and Close can't
	// reach their connections, so they leave none open.
	oneShot := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.DisableKeepAlives = true })
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(loc.Region), config.WithHTTPClient(oneShot), config.WithLogger(logging.Nop{}))
	if err != nil {
		return aws.Config{}, fmt.Errorf("load AWS settings: %w", err)
	}
	if cfg.Region == "" {
		if loc.Endpoint == "" && cfg.BaseEndpoint == nil {
			return aws.Config{}, errors.New("no AWS region: add one to the URL, as in s3://bucket?region=us-east-1, or set AWS_REGION")
		}
		cfg.Region = defaultRegion
	}
	return cfg, nil
}

// newClient returns a client with a retry budget of its own.
func newClient(cfg aws.Config, loc s3url.Location) *s3.Client {
	return s3.NewFromConfig(cfg, func(o *s3.Options) {
		if loc.Endpoint != "" {
			o.BaseEndpoint = &loc.Endpoint
		}
		o.UsePathStyle = loc.PathStyle
		o.Retryer = retry.NewStandard(configureRetries)
		o.HTTPSignerV4 = portableSigner{}
		// Many stores reject checksum trailers, or send the whole object's
		// checksum with a range.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		// Waiting for 100 Continue would add a round trip to each large upload.
		o.ContinueHeaderThresholdBytes = -1
	})
}

func configureRetries(o *retry.StandardOptions) {
	// The SDK's pauses are too long for a waiting producer.
	o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) {
		return rand.N(50 * time.Millisecond << min(attempt, 5)), nil
	})
	// The SDK gives up on a request that was damaged or truncated in transit, and on
	// one that conflicted with another to the same key.
	o.Retryables = append(o.Retryables,
		retry.RetryableHTTPStatusCode{Codes: map[int]struct{}{http.StatusRequestTimeout: {}}},
		retry.RetryableErrorCode{Codes: map[string]struct{}{
			"BadDigest": {}, "IncompleteBody": {}, "ClientDisconnect": {}, "OperationAborted": {},
		}})
}

// portableSigner signs a request without two things that only the SDK adds.
// Google's front end rewrites Accept-Encoding, so that is sent unsigned. The
// parameter x-id is no part of the S3 API and some stores refuse it, so that is
// not sent.
type portableSigner struct{}

func (portableSigner) SignHTTP(ctx context.Context, credentials aws.Credentials, r *http.Request,
	payloadHash, service, region string, at time.Time, options ...func(*v4.SignerOptions),
) error {
	query := r.URL.Query()
	query.Del("x-id")
	r.URL.RawQuery = query.Encode()

	r.Header.Del("Accept-Encoding")
	defer r.Header.Set("Accept-Encoding", "identity")
	// A signer caches its key by the access key's id, and would miss a new secret.
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	return signer.SignHTTP(ctx, credentials, r, payloadHash, service, region, at, options...)
}
