package s3store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/ebbstream/ebb/objectstore"
	"github.com/ebbstream/ebb/objectstore/internal/args"
)

// List implements [objectstore.Store]. It skips deeper prefixes, which may
// be other stores, and objects whose names are not keys.
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[objectstore.Info, error] {
	return func(yield func(objectstore.Info, error) bool) {
		if prefix != "" && args.CheckKey(prefix) != nil {
			return // No key begins like that.
		}
		if err := s.list(ctx, prefix, yield); err != nil {
			yield(objectstore.Info{}, fmt.Errorf("list %s: %w", s.url(prefix), s.explain(err)))
		}
	}
}

// list does not use the SDK's paginator, which takes a page that lacks its token
// for the last one.
func (s *Store) list(ctx context.Context, prefix string, yield func(objectstore.Info, error) bool) error {
	input := &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: s.path(prefix), Delimiter: aws.String("/")}
	if s.directory {
		input.Prefix = &s.prefix // There it must end in the delimiter.
	}
	for {
		page, err := s.reads.ListObjectsV2(ctx, input)
		if err != nil {
			return err
		}
		for _, object := range page.Contents {
			key, ours := strings.CutPrefix(aws.ToString(object.Key), s.prefix)
			if !ours || !strings.HasPrefix(key, prefix) || args.CheckKey(key) != nil {
				continue
			}
			if !yield(objectstore.Info{Key: key, Size: aws.ToInt64(object.Size), Modified: aws.ToTime(object.LastModified)}, nil) {
				return nil
			}
		}
		if !aws.ToBool(page.IsTruncated) {
			return nil
		}
		next := aws.ToString(page.NextContinuationToken)
		if next == "" || next == aws.ToString(input.ContinuationToken) {
			return errors.New("the store has more objects, but gave no new continuation token")
		}
		input.ContinuationToken = &next
	}
}
