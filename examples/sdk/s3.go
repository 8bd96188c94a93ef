package sdk

import (
	"net/http"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"

	"github.com/httpretry/httpretry"
)

// S3Client is for s3.Options.HTTPClient. The SDK retries; we only resume.
func S3Client() *http.Client {
	return httpretry.WrapClient(&http.Client{Transport: awshttp.NewBuildableClient().GetTransport()},
		httpretry.StallTimeout(30*time.Second),
		httpretry.BufferLimit(0),
		httpretry.Classify(func(e httpretry.Event) (httpretry.Verdict, time.Duration) {
			if e.Resuming {
				return httpretry.Abstain, 0
			}
			return httpretry.Final, 0
		}),
	)
}
