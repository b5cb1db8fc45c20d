package s3store

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"golang.org/x/sync/errgroup"

	"github.com/ebbstream/ebb/objectstore/internal/args"
)

const (
	// maxBulkKeys is S3's limit for one DeleteObjects request.
	maxBulkKeys = 1000

	// singleDeletesInFlight clears maxBulkKeys in two seconds at 60 ms a request.
	singleDeletesInFlight = 32
)

// Delete implements [objectstore.Store]. It uses bulk deletes if the server has
// them, and otherwise single ones in parallel.
func (s *Store) Delete(ctx context.Context, keys []string) (map[string]error, error) {
	valid, failed := args.SplitValid(keys)
	for chunk := range slices.Chunk(valid, maxBulkKeys) {
		unreported, err := s.deleteInBulk(ctx, chunk, failed)
		if err == nil {
			err = s.deleteSingly(ctx, unreported, failed)
		}
		if err != nil {
			return nil, fmt.Errorf("delete %d objects from %s: %w", len(keys), s.url(""), s.explain(err))
		}
	}
	return failed, nil
}

// deleteInBulk adds the keys that the server refused to failed, and returns
// those that the reply omits. An omitted key never counts as deleted: the caller
// would forget an object that still exists.
func (s *Store) deleteInBulk(ctx context.Context, keys []string, failed map[string]error) (unreported []string, err error) {
	if s.noBulkDelete.Load() {
		return keys, nil
	}
	objects := make([]types.ObjectIdentifier, len(keys))
	for i, key := range keys {
		objects[i].Key = s.path(key)
	}
	input := &s3.DeleteObjectsInput{Bucket: &s.bucket, Delete: &types.Delete{Objects: objects}}
	var checksum []func(*s3.Options) // CRC32 by default
	if !s.noContentMD5.Load() {
		checksum = append(checksum, withContentMD5)
	}
	out, err := s.deletes.DeleteObjects(ctx, input, checksum...)
	if unsupported(err) {
		s.noBulkDelete.Store(true)
		return keys, nil
	}
	if httpStatus(err) == http.StatusBadRequest && !s.directory {
		s.noContentMD5.Store(false) // the upload that seemed to refuse it may have met a transient fault
	}
	if err != nil {
		return nil, err
	}

	outcomes := bulkOutcomes(out)
	for _, key := range keys {
		switch cause, reported := outcomes[s.prefix+key]; {
		case !reported:
			unreported = append(unreported, key)
		case cause != nil && errorCode(cause) != codeNoSuchKey:
			failed[key] = cause
		}
	}
	return unreported, nil
}

// bulkOutcomes maps each path in a reply to its error, or to nil if it was deleted.
func bulkOutcomes(out *s3.DeleteObjectsOutput) map[string]error {
	outcomes := make(map[string]error, len(out.Deleted)+len(out.Errors))
	for _, deleted := range out.Deleted {
		outcomes[aws.ToString(deleted.Key)] = nil
	}
	for _, refused := range out.Errors {
		outcomes[aws.ToString(refused.Key)] = keyError{&smithy.GenericAPIError{
			Code:    aws.ToString(refused.Code),
			Message: aws.ToString(refused.Message),
		}}
	}
	return outcomes
}

// keyError is what a bulk reply says of a key that it did not delete.
type keyError struct{ *smithy.GenericAPIError }

func (e keyError) Unwrap() error { return e.GenericAPIError }

// Temporary tells the cleaner that the store is busy, and the key not at fault.
func (e keyError) Temporary() bool {
	return e.Code == "SlowDown" || e.Code == "ServiceUnavailable" || e.Code == "InternalError"
}

// deleteSingly adds the keys that the server refused to failed. It gives up at
// the first error that is not about one key.
func (s *Store) deleteSingly(ctx context.Context, keys []string, failed map[string]error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(singleDeletesInFlight)
	checkBucket := sync.OnceValue(func() error {
		_, err := s.deletes.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: &s.prefix, MaxKeys: aws.Int32(1)})
		return err
	})
	causes := make([]error, len(keys))
	for i, key := range keys {
		group.Go(func() error {
			_, err := s.deletes.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.bucket, Key: s.path(key)})
			switch code := errorCode(err); {
			case err == nil, code == codeNoSuchKey:
				return nil
			case code == "", code == codeNoSuchBucket, throttled(err):
				return err
			case httpStatus(err) == http.StatusNotFound:
				// The reply doesn't say what is missing. If not the bucket, then the key.
				return checkBucket()
			default:
				causes[i] = err
				return nil
			}
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for i, cause := range causes {
		if cause != nil {
			failed[keys[i]] = cause
		}
	}
	return nil
}
