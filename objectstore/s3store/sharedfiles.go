package s3store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/config"
)

// maxSharedFileBytes limits what is read before each request.
const maxSharedFileBytes = 1 << 20

var errTooLarge = errors.New("it is larger than 1 MiB")

// sharedFiles is the AWS credentials file and the AWS config file. Either may
// hold keys.
type sharedFiles struct{ credentials, config string }

// snapshot is the contents of the shared files at one time.
type snapshot struct {
	contents [2]string
	problem  error // why the SDK may silently fail to read them
}

func findSharedFiles() sharedFiles {
	return sharedFiles{
		credentials: cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), config.DefaultSharedCredentialsFilename()),
		config:      cmp.Or(os.Getenv("AWS_CONFIG_FILE"), config.DefaultSharedConfigFilename()),
	}
}

func (f sharedFiles) String() string { return f.credentials + " or " + f.config }

func (f sharedFiles) read() snapshot {
	var s snapshot
	for i, path := range []string{f.credentials, f.config} {
		text, err := readSharedFile(path)
		// ASCII in UTF-16 has a zero byte in each character.
		if strings.HasPrefix(text, "\uFEFF") || strings.Contains(text, "\x00") {
			err = errors.New("it has a byte order mark or is in UTF-16: save it as plain UTF-8")
		}
		s.contents[i] = text
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.problem = cmp.Or(s.problem, fmt.Errorf("read %s: %w", path, err))
		}
	}
	return s
}

// readSharedFile leaves a pipe unread, since the SDK would then find it empty.
func readSharedFile(path string) (string, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSharedFileBytes+1))
	if len(data) > maxSharedFileBytes {
		return "", errTooLarge
	}
	return string(data), err
}

// explain adds the snapshot's problem to an error that it may have caused.
func (s snapshot) explain(err error) error {
	if s.problem == nil {
		return err
	}
	return fmt.Errorf("%w (%w)", err, s.problem)
}
