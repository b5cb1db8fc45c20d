// Package s3url reads the URL of an S3 store, so that a setting can be checked
// before anything is opened.
package s3url

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Location is what a store's URL says.
type Location struct {
	Bucket    string
	Prefix    string // Empty, or ends with a slash.
	Endpoint  string // Empty for AWS.
	Region    string // Empty to take it from the AWS settings.
	PathStyle bool
	Upload    Upload
}

// Upload is the headers that each upload carries. An empty one is not sent.
type Upload struct {
	Encryption   string // x-amz-server-side-encryption
	KMSKeyID     string // x-amz-server-side-encryption-aws-kms-key-id
	StorageClass string // x-amz-storage-class
	ACL          string // x-amz-acl
}

// IsDirectoryBucket reports whether the bucket has a name that AWS reserves for
// the directory buckets of S3 Express and their access points.
func (l Location) IsDirectoryBucket() bool {
	return strings.HasSuffix(l.Bucket, "--x-s3") || strings.HasSuffix(l.Bucket, "--xa-s3")
}

// errCredentials is returned for an '@' anywhere: a secret with a slash in it
// would otherwise be taken for a bucket and a prefix, and be shown as such.
var errCredentials = errors.New("it must not hold credentials or '@'; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use a profile or a role")

// Parse uses neither the network nor the environment. Its error never quotes the
// URL, which may hold a secret by mistake.
func Parse(rawURL string) (Location, error) {
	var loc Location
	if err := loc.parse(rawURL); err != nil {
		return Location{}, fmt.Errorf("invalid S3 URL: %w", err)
	}
	return loc, nil
}

func (l *Location) parse(rawURL string) error {
	if strings.Contains(rawURL, "@") {
		return errCredentials
	}
	u, err := url.Parse(rawURL)
	if err != nil || u.Scheme != "s3" || u.Host == "" || u.Fragment != "" {
		return errors.New("want s3://bucket/prefix?endpoint=URL&region=R&path-style=true, where all after the bucket is optional")
	}
	if !isName(u.Host) {
		return errors.New("a bucket's name has only letters, digits, '-', '_' and '.'; give a server's address as ?endpoint=http://host:port")
	}
	l.Bucket = u.Host
	if err := l.parsePrefix(u.Path); err != nil {
		return err
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return errors.New("its parameters must be name=value pairs joined by '&'")
	}
	// Few servers but AWS's have a DNS name for each bucket.
	l.PathStyle = query.Has("endpoint")
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if len(query[name]) > 1 {
			return fmt.Errorf("parameter %q is given more than once", name)
		}
		if err := l.parseParameter(name, query.Get(name)); err != nil {
			return err
		}
	}
	if l.Upload.KMSKeyID != "" && !strings.HasPrefix(l.Upload.Encryption, "aws:kms") {
		return errors.New("sse-kms-key-id needs sse=aws:kms or sse=aws:kms:dsse")
	}
	return nil
}

func (l *Location) parsePrefix(path string) error {
	// S3 allows 1,024 bytes for the prefix and the key together.
	const maxLength = 800
	path = strings.Trim(path, "/")
	if path == "" {
		return nil
	}
	if len(path) > maxLength || !utf8.ValidString(path) || strings.ContainsFunc(path, unicode.IsControl) {
		return fmt.Errorf("the prefix must be printable text of at most %d bytes", maxLength)
	}
	for element := range strings.SplitSeq(path, "/") {
		if element == "" || element == "." || element == ".." {
			return errors.New("the prefix must have no empty, '.' or '..' element")
		}
	}
	l.Prefix = path + "/"
	return nil
}

func (l *Location) parseParameter(name, value string) error {
	switch name {
	case "endpoint":
		if strings.Contains(value, "@") {
			return errCredentials
		}
		u, err := url.Parse(value)
		if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" || strings.ContainsAny(value, "?#") {
			return errors.New("endpoint must be an http or https URL with no parameters, such as http://127.0.0.1:9000")
		}
		l.Endpoint = value
	case "region":
		if !isName(value) {
			return errors.New("region must be a name such as us-east-1")
		}
		l.Region = value
	case "path-style":
		pathStyle, err := strconv.ParseBool(value)
		if err != nil {
			return errors.New("path-style must be true or false")
		}
		l.PathStyle = pathStyle
	default:
		return l.Upload.parseParameter(name, value)
	}
	return nil
}

func (u *Upload) parseParameter(name, value string) error {
	switch name {
	case "sse":
		if !slices.Contains([]string{"AES256", "aws:kms", "aws:kms:dsse"}, value) {
			return errors.New("sse must be AES256, aws:kms or aws:kms:dsse")
		}
		u.Encryption = value
	case "sse-kms-key-id":
		if !isName(strings.NewReplacer(":", "", "/", "").Replace(value)) {
			return errors.New("sse-kms-key-id must be the id, the alias or the ARN of a key")
		}
		u.KMSKeyID = value
	case "storage-class":
		// Any name may be right: the operator of a Ceph cluster chooses them.
		if !isName(value) {
			return errors.New("storage-class must be a name such as STANDARD_IA")
		}
		if strings.EqualFold(value, "GLACIER") || strings.EqualFold(value, "DEEP_ARCHIVE") {
			return fmt.Errorf("storage-class must be one whose objects can be read at once, which those in %s can't", value)
		}
		u.StorageClass = value
	case "acl":
		if value != "private" && value != "bucket-owner-read" && value != "bucket-owner-full-control" {
			return errors.New("acl must be private, bucket-owner-read or bucket-owner-full-control")
		}
		u.ACL = value
	default:
		return fmt.Errorf("unknown parameter %q; want endpoint, region, path-style, sse, sse-kms-key-id, storage-class or acl", name)
	}
	return nil
}

func isName(s string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	return s != "" && strings.Trim(s, allowed) == ""
}
