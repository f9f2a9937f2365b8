package main

// A measure is named by its title in the tables.
type measure string

const (
	serverMemory measure = "Server with its node: idle memory, MiB"
	serverPSS    measure = "Server with its node: total PSS, MiB"
	serverFiles  measure = "Server with its node: files in /run, MiB"
	serverCPU    measure = "Idle CPU, % of a core"
	serverWrites measure = "Idle disk writes, KiB/min"
	podMemory    measure = "Each further pod from 1 to 50, MiB"
	startTime    measure = "Empty disk to a Service answering, s"
	podsTime     measure = "50 pods running, s"
	writeRate    measure = "Durable writes a second, 16 clients"
	listTail     measure = "List p99, 16 clients, ms"
	explainLeft  measure = "Memory after `kubectl explain`, % of idle"
	applyLeft    measure = "Memory after a large apply, % of idle"
	podsLeft     measure = "Memory after a burst of pods, % of idle"
	agentMemory  measure = "Agent: idle memory, MiB"
	agentPSS     measure = "Agent: total PSS, MiB"
	agentTraffic measure = "Agent: idle traffic with servers, MB/day"
	agentGossip  measure = "Agent: gossip with the other agent, MB/day"
	download     measure = "Download, compressed, MB"

	agentCPU       measure = "Agent: idle CPU, % of a core"
	agentWrites    measure = "Agent: idle disk writes, KiB/min"
	agentStart     measure = "Agent: empty disk to Ready, s"
	agentReconnect measure = "Agent: one reconnect, KiB"
	agentOffline   measure = "Agent: offline boot to a Service answering, s"
	leaderMemory   measure = "Raft: the leader's idle memory, MiB"
	followerMemory measure = "Raft: a follower's idle memory, MiB"
	leaderLoss     measure = "Raft: the leader's power cut to a write, s"
	addonMemory    measure = "Memory of unused add-ons, MiB"
	ingressRate    measure = "Ingress: requests a second"
	ingressTail    measure = "Ingress: p99, ms"
	ingressRateOf  measure = "Ingress: requests a second, % of Traefik's"
	ingressTailOf  measure = "Ingress: p99, % of Traefik's"
	traefikRate    measure = "Traefik: requests a second"
	traefikTail    measure = "Traefik: p99, ms"
)

var headline = table{base: "stock", ours: "skerry", others: []string{"k3s"}, rows: []row{
	{serverMemory, atMostTimes(0.42)},
	{measure: serverPSS},
	{measure: serverFiles},
	{podMemory, atMost(1.5)},
	{serverCPU, atMostTimes(0.4)},
	{serverWrites, atMostTimes(0.02)},
	{startTime, atMostTimes(0.6)},
	{podsTime, atMostTimes(0.8)},
	{writeRate, target{limit: 1, relative: true, least: true}},
	{listTail, atMostTimes(1)},
	{explainLeft, atMost(110)},
	{applyLeft, atMost(110)},
	{podsLeft, atMost(110)},
	{agentMemory, atMost(45)},
	{measure: agentPSS},
	{agentTraffic, atMost(15)},
	{measure: agentGossip},
	{download, atMost(60)},
}}

var further = table{ours: "skerry", rows: []row{
	{measure: agentCPU},
	{measure: agentWrites},
	{agentStart, atMost(5)},
	{measure: agentReconnect},
	{agentOffline, atMost(5)},
	{measure: leaderMemory},
	{measure: followerMemory},
	{leaderLoss, atMost(5)},
	{addonMemory, atMost(15)},
	{measure: ingressRate},
	{ingressRateOf, target{limit: 100, least: true}},
	{measure: ingressTail},
	{ingressTailOf, atMost(100)},
}}
