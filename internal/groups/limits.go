package groups

import (
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/ebbstream/ebb/internal/meta"
)

const (
	// The bounds of a session timeout are Kafka's defaults.
	minSessionTimeout = 6 * time.Second
	maxSessionTimeout = 30 * time.Minute
	// minRebalanceTimeout prevents a busy loop in a group whose deadline is restarted
	// repeatedly.
	minRebalanceTimeout = time.Second

	maxName        = 255 // bytes of an instance id, a protocol or its type; a client id is cut to it
	maxProtocols   = 32
	maxMemberBytes = 1 << 20
	// memberOverhead estimates the bytes that a member holds apart from its metadata.
	memberOverhead = 1 << 10
)

// limits bound what a broker holds in memory.
type limits struct {
	groups     int
	bytes      int64
	members    int // of one group, including pending members
	groupBytes int
}

func defaultLimits() limits {
	return limits{groups: 10_000, bytes: 256 << 20, members: 2_000, groupBytes: 16 << 20}
}

// check rejects a request that is invalid whatever the state of the group.
func (r *JoinRequest) check() error {
	switch {
	case r.Group == "":
		return fmt.Errorf("%w: it is empty", meta.ErrInvalidGroupName)
	case r.SessionTimeout < minSessionTimeout || r.SessionTimeout > maxSessionTimeout:
		return ErrSessionTimeout
	case r.ProtocolType == "" || len(r.Protocols) == 0:
		return ErrInconsistentProtocol
	case len(r.Protocols) > maxProtocols:
		return fmt.Errorf("%w: a member can offer at most %d protocols", ErrInvalid, maxProtocols)
	case protocolBytes(r.Protocols) > maxMemberBytes:
		return fmt.Errorf("%w: a member can have at most %d bytes of metadata", ErrInvalid, maxMemberBytes)
	}
	names := []string{r.InstanceID, r.ProtocolType}
	for _, p := range r.Protocols {
		names = append(names, p.Name)
	}
	for _, name := range names {
		if len(name) > maxName || meta.CheckGroupName(name) != nil {
			return fmt.Errorf("%w: an instance id or a protocol is named by at most %d bytes of UTF-8 without NUL", ErrInvalid, maxName)
		}
	}
	return nil
}

// sanitizeClientID turns a client id, which may be any bytes, into valid UTF-8 of at most
// maxName bytes.
func sanitizeClientID(clientID string) string {
	var text []byte
	for _, r := range clientID {
		if len(text)+utf8.RuneLen(r) > maxName {
			break
		}
		text = utf8.AppendRune(text, r)
	}
	return string(text)
}

func protocolBytes(protocols []Protocol) (bytes int) {
	for _, p := range protocols {
		bytes += len(p.Name) + len(p.Metadata)
	}
	return bytes
}

// size estimates the bytes that the group holds.
func (g *group) size() int {
	bytes := memberOverhead * (len(g.members) + len(g.pendingMembers))
	for _, m := range g.members {
		bytes += protocolBytes(m.Protocols) + len(m.Assignment)
	}
	return bytes
}
