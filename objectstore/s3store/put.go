package s3store

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/ebbstream/ebb/objectstore/internal/args"
)

// R2 and Google Cloud Storage allow one write to a key in keyWriteInterval, and
// answer 429 to the rest. The SDK's retries are over sooner than that.
const (
	keyWriteInterval = time.Second
	maxKeyWriteWaits = 6
)

// Put implements [objectstore.Store]. It waits out a server's limit on the rate
// of writes to one key, for up to about ten seconds.
func (s *Store) Put(ctx context.Context, key string, data []byte) error {
	if err := args.CheckKey(key); err != nil {
		return err
	}
	err := s.put(ctx, key, data)
	for waits := 0; httpStatus(err) == http.StatusTooManyRequests && waits < maxKeyWriteWaits; waits++ {
		select {
		case <-time.After(keyWriteInterval + rand.N(keyWriteInterval/2)):
			err = s.put(ctx, key, data)
		case <-ctx.Done():
			return fmt.Errorf("put %s: %w, after %w", s.url(key), ctx.Err(), err)
		}
	}
	switch {
	case err == nil:
		return nil
	case errorCode(err) == codeAccessDenied:
		return fmt.Errorf("put %s: %w; if the bucket's policy demands a header, set sse, sse-kms-key-id, storage-class or acl in the URL",
			s.url(key), s.explain(err))
	}
	return fmt.Errorf("put %s: %w", s.url(key), s.explain(err))
}

// put protects data with Content-MD5, which nearly every store knows and some
// demand, or with a CRC32 where that header is refused.
func (s *Store) put(ctx context.Context, key string, data []byte) error {
	if s.noContentMD5.Load() {
		return s.putWithCRC32(ctx, key, data)
	}
	_, err := s.uploads.PutObject(ctx, s.putInput(key, data), withContentMD5)
	if mayBeUnsupportedHeader(err) && s.putWithCRC32(ctx, key, data) == nil {
		s.noContentMD5.Store(true)
		return nil
	}
	return err
}

func (s *Store) putWithCRC32(ctx context.Context, key string, data []byte) error {
	// Left to compute it, the SDK would send it in a trailer.
	sum := binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(data))
	input := s.putInput(key, data)
	input.ChecksumCRC32 = aws.String(base64.StdEncoding.EncodeToString(sum))
	_, err := s.uploads.PutObject(ctx, input)
	return err
}

func (s *Store) putInput(key string, data []byte) *s3.PutObjectInput {
	input := &s3.PutObjectInput{
		Bucket: &s.bucket, Key: s.path(key), Body: bytes.NewReader(data),
		ServerSideEncryption: types.ServerSideEncryption(s.upload.Encryption),
		StorageClass:         types.StorageClass(s.upload.StorageClass),
		ACL:                  types.ObjectCannedACL(s.upload.ACL),
	}
	if s.upload.KMSKeyID != "" {
		input.SSEKMSKeyId = &s.upload.KMSKeyID
	}
	return input
}

// mayBeUnsupportedHeader reports whether err is one that stores give for a header
// that they don't support.
func mayBeUnsupportedHeader(err error) bool {
	code := errorCode(err)
	return unsupported(err) || code == "InvalidRequest" || code == "InvalidArgument"
}

// withContentMD5 protects a request's body with Content-MD5, in place of the
// CRC32 that the SDK insists on for bulk deletes.
func withContentMD5(o *s3.Options) {
	o.APIOptions = append(o.APIOptions, func(stack *middleware.Stack) error {
		// These fail if the SDK has renamed the steps. Sending both checksums is
		// then better than sending nothing.
		_, _ = stack.Finalize.Remove("AWSChecksum:ComputeInputPayloadChecksum")
		_, _ = stack.Finalize.Remove("addInputChecksumTrailer")
		return smithyhttp.AddContentChecksumMiddleware(stack)
	})
}
