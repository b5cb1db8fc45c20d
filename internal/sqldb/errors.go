package sqldb

import "fmt"

// Wrap names the operation whose transaction failed. It passes nil on.
func Wrap(err error, operation string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", operation, err)
}
