package kafka

import (
	"context"
	"errors"
	"os"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// answerMemory is the server-wide budget for answers, from the first read of a
	// fetch until its client has taken the last byte.
	answerMemory = 256 << 20
	// answerCopies of a fetch's records exist at once: as read, and as framed.
	answerCopies = 2
	usualAnswer  = 4 << 10
)

// reserveRecords implements [reader.ReserveFunc] on the memory for the connection's response.
func (c session) reserveRecords(ctx context.Context, least, most int) (int, error) {
	if answerCopies*most <= smallFrame {
		return most, nil
	}
	if err := c.answer.Reserve(ctx, answerCopies*least, answerCopies*most); err != nil {
		return 0, err
	}
	return c.answer.Bytes() / answerCopies, nil
}

// send reports whether the client took the whole answer.
func (c *conn) send(correlationID int32, response kmsg.Response) bool {
	s, memory := c.server, c.session.answer
	defer memory.Release()

	frame := appendResponse(s.buffers.get(frameSize(response)), correlationID, response)
	defer s.buffers.put(frame)
	if len(frame) > smallFrame {
		memory.Resize(cap(frame))
	}

	// The requests that wait for their answers hold memory too.
	dog := watch(func() bool { return s.answerMemory.Contended() || s.requestMemory.Contended() }, c.socket.interruptOutput)
	err := c.socket.send(frame, dog.progress)
	switch crowded := dog.stop(); {
	case !errors.Is(err, os.ErrDeadlineExceeded) || s.isStopping():
	case crowded:
		s.log.warn("closing the connection of a Kafka client that does not read its answers while others wait for memory",
			"remote", c.session.remote, "answer_bytes", len(frame))
	default:
		s.log.warn("closing the connection of a Kafka client that does not read its answers", "remote", c.session.remote)
	}
	return err == nil
}

// frameSize is enough for the frame of a fetch's answer, and for most others.
func frameSize(response kmsg.Response) int {
	if fetch, ok := response.(*fetchAnswer); ok {
		return fetch.frameSize()
	}
	return usualAnswer
}
