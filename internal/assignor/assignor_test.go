package assignor

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ebbstream/ebb/internal/meta"
)

// topicsOf names them a, b and so on.
func topicsOf(partitions ...int32) (topics []Topic) {
	for i, n := range partitions {
		topics = append(topics, Topic{Name: string(rune('a' + i)), ID: meta.UUID{byte('a' + i)}, Partitions: n})
	}
	return topics
}

// memberOf subscribes to the topics whose letters are given.
func memberOf(id, topics string) Member {
	return Member{ID: id, Subscribes: func(topic string) bool { return strings.Contains(topics, topic) }}
}

func spell(assigned [][]Partition) string {
	var shares []string
	for _, partitions := range assigned {
		var names []string
		for _, p := range partitions {
			names = append(names, fmt.Sprintf("%c%d", p.Topic[0], p.Index))
		}
		shares = append(shares, strings.Join(names, " "))
	}
	return strings.Join(shares, " | ")
}

func TestRangeDividesEqualTopicsAlikeAndOrdersStaticMembersFirst(t *testing.T) {
	members := []Member{memberOf("1", "abc"), memberOf("2", "ab"), memberOf("3", "ab"), memberOf("0", "c")}
	members[1].InstanceID, members[2].InstanceID = "y", "x"
	const want = "a4 b4 | a2 a3 b2 b3 | a0 a1 b0 b1 | c0"
	if got := spell(Named("range")(topicsOf(5, 5, 1), members)); got != want {
		t.Errorf("assigned %s, want %s", got, want)
	}
}

func TestUniformGivesANewMemberPartOfEachTopic(t *testing.T) {
	topics, members := topicsOf(2, 2), []Member{memberOf("1", "ab"), memberOf("2", "ab")}
	members[0].Previous = uniform(topics, members[:1])[0]
	if got, want := spell(uniform(topics, members)), "a0 b0 | a1 b1"; got != want {
		t.Errorf("assigned %s, want %s", got, want)
	}
}

func TestUniformDropsWhatAnotherAssignorLeftWrong(t *testing.T) {
	topics, members := topicsOf(2, 1), []Member{memberOf("1", "a"), memberOf("2", "a")}
	a, b := topics[0].ID, topics[1].ID
	members[0].Previous = []Partition{{a, -1}, {a, 1}, {a, 2}, {b, 0}, {meta.UUID{'z'}, 0}}
	members[1].Previous = []Partition{{a, 1}}
	if got, want := spell(uniform(topics, members)), "a1 | a0"; got != want {
		t.Errorf("assigned %s, want %s", got, want)
	}
}

// wantEachOnce checks what every assignor promises.
func wantEachOnce(t *testing.T, topics []Topic, members []Member, assigned [][]Partition) {
	t.Helper()
	var want, got []Partition
	for _, topic := range topics {
		for index := range topic.Partitions {
			if len(subscribers(topic, members)) > 0 {
				want = append(want, Partition{topic.ID, index})
			}
		}
	}
	for i, partitions := range assigned {
		if !slices.IsSortedFunc(partitions, Partition.Compare) || slices.ContainsFunc(partitions, func(p Partition) bool { return !takes(members[i], p) }) {
			t.Fatalf("member %d has wrong or unsorted partitions in %s", i, spell(assigned))
		}
		got = append(got, partitions...)
	}
	if slices.SortFunc(got, Partition.Compare); !slices.Equal(got, want) {
		t.Fatalf("assigned %s, want each of %s once", spell(assigned), spell([][]Partition{want}))
	}
}

func takes(m Member, p Partition) bool { return m.Subscribes(string(p.Topic[:1])) }

// churn calls check with a group after each of many random changes, and keeps its result as the
// previous assignment.
func churn(t *testing.T, subscription func(*rand.Rand) string, check func([]Topic, []Member) [][]Partition) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		topics := topicsOf(1+random.Int32N(20), 1+random.Int32N(5), 1, 1+random.Int32N(9))
		var members []Member
		for step := range 25 {
			switch n := random.IntN(6); {
			case n < 3 || len(members) < 2:
				members = append(members, memberOf(fmt.Sprint(step), subscription(random)))
			case n < 5:
				gone := random.IntN(len(members))
				members = slices.Delete(members, gone, gone+1)
			default:
				topics[random.IntN(len(topics))].Partitions += random.Int32N(6)
			}
			assigned := check(topics, members)
			wantEachOnce(t, topics, members, assigned)
			for i := range members {
				members[i].Previous = assigned[i]
			}
		}
	}
}

func anyTopics(random *rand.Rand) string {
	return strings.Map(func(topic rune) rune { return []rune{topic, -1}[random.IntN(2)] }, "abcd")
}

func TestRangeAssignsEachPartitionOnce(t *testing.T) { churn(t, anyTopics, ranges) }

func TestUniformLeavesNoMoveThatWouldEvenTheCounts(t *testing.T) {
	churn(t, anyTopics, func(topics []Topic, members []Member) [][]Partition {
		assigned := uniform(topics, members)
		for donor, partitions := range assigned {
			for taker, m := range members {
				if len(assigned[taker])+1 < len(partitions) && slices.ContainsFunc(partitions, func(p Partition) bool { return takes(m, p) }) {
					t.Fatalf("member %d could take from member %d in %s", taker, donor, spell(assigned))
				}
			}
		}
		settled := slices.Clone(members)
		for i := range settled {
			settled[i].Previous = assigned[i]
		}
		if again := uniform(topics, settled); !reflect.DeepEqual(again, assigned) {
			t.Fatalf("with no change %s became %s", spell(assigned), spell(again))
		}
		return assigned
	})
}

func TestUniformMovesTheFewestPartitionsAmongEqualSubscribers(t *testing.T) {
	churn(t, func(*rand.Rand) string { return "abcd" }, func(topics []Topic, members []Member) [][]Partition {
		var total, moved, fewest int
		for _, topic := range topics {
			total += int(topic.Partitions)
		}
		assigned, mayKeepOneMore := uniform(topics, members), total%len(members)
		for i, m := range members {
			moved += len(slices.DeleteFunc(slices.Clone(m.Previous), func(p Partition) bool { return slices.Contains(assigned[i], p) }))
			surplus := max(len(m.Previous)-total/len(members), 0)
			if surplus > 0 && mayKeepOneMore > 0 {
				surplus, mayKeepOneMore = surplus-1, mayKeepOneMore-1
			}
			fewest += surplus
		}
		if moved != fewest {
			t.Fatalf("%d partitions moved to reach %s, and %d would do", moved, spell(assigned), fewest)
		}
		return assigned
	})
}

func TestUniformAsksAboutASubscriptionByTopicAndNotByPartition(t *testing.T) {
	const size = 200
	asked, members := 0, make([]Member, size)
	for i := range members {
		subscribes := memberOf("", []string{"a", "b"}[min(i/10, 1)]).Subscribes
		members[i].Subscribes = func(topic string) bool {
			asked++
			return subscribes(topic)
		}
	}
	uniform(topicsOf(20_000, size), members)
	if asked > size*size {
		t.Errorf("it asked %d times for %d members and two topics", asked, size)
	}
}

// BenchmarkUniform has one member join a group of a size that the limits allow.
func BenchmarkUniform(b *testing.B) {
	topics := topicsOf(slices.Repeat([]int32{5_000}, 20)...)
	for _, size := range []int{2, 2000} {
		b.Run(fmt.Sprint(size, " members"), func(b *testing.B) {
			members := slices.Repeat([]Member{memberOf("", "abcdefghijklmnopqrst")}, size)
			for i, previous := range uniform(topics, members[1:]) {
				members[i+1].Previous = previous
			}
			for b.Loop() {
				uniform(topics, members)
			}
		})
	}
}
