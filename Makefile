VERSION := $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
LINTER  := $(HOME)/.cache/shardgate/golangci-lint-2.15.0/golangci-lint
PYTHON  := $(HOME)/.cache/shardgate/python-clients/bin/python
export PATH := $(PATH):/usr/sbin
# The SQL parser needs this Go. An older one fetches it.
export GOTOOLCHAIN := go1.27.3

# The tests that would take `make test` past ten minutes on two cores.
LONG := TestEveryKindOfMove|TestOwnWritesAreSeen$$|TestCorpus/././^(split|moving)$$
LONG := $(LONG)|TestGeneratedOrdersAndPages|TestGeneratedJoinsAndFilters|TestAHundredReloads|TestTwoThousandSessions
LONG := $(LONG)|TestAShardThatCrashesDuringACommit|TestAFailoverWithABranchPrepared|TestFrozenAndOldProxiesAreFenced
LONG := $(LONG)|TheFirstRelease|TestRecoveryWaitsForAPeer|TestServersAsPeople|TestRandomSessions|TestStringsThatACollation|TestGroupReplication
LONG := $(LONG)|TestAddingAShard|TestChaosInAMove|TestAMoveThroughChanges|TestAMoveOnServersSetUp|TestAMoveThatFails|TestAMoveKeepsValues
LONG := $(LONG)|TestMovesOfSplitTables|TestOldCopiesAreRemoved|TestAShardThatLacksTheSwitch|TestAShardFromAnOldBackup|TestRestoringToThePositions
LONG := $(LONG)|TestWhatASessionKeeps|TestACrowdOfLargeStatements|TestADeepPageIsOfOneSnapshot|TestCursorsAndMergesNeedNo
LONG := $(LONG)|TestAValueOverThePacketLimit|TestDDLOnAShardThatIsSetUp|TestServersThatFoldTableNames|TestAReplicaThatFiltersOut
LONG := $(LONG)|TestAProxyThatDiesInDDL|TestAShardThatStaysLost|TestAnIDIsLookedFor|TestAPausedMoveKeeps|TestRowsThatClientsMove|TestThePeakMemory
LONG := $(LONG)|TestAReadOnAReplicaDoesNot|TestASessionWithTableLocksGives|TestPacketsOver16MB|TestAnAlterThatOneShardsRows
LONG := $(LONG)|TestSQLPastTheLimits|TestAFrozenPrimaryIsReplaced|TestGeneratedGroups|TestReadsOutliveTheirReplica|TestNoReadIsOlderThan
LONG := $(LONG)|TestRecoveryLeaves|TestSessionsHaveTheHomeShards|TestServesWhileOneShardAtATime|TestASlowCommitIsLeftAlone|TestDecisionsAreKept
LONG := $(LONG)|TestKillAndTheTimeOutEnd|TestClientsThatStallInALarge|TestCheckShardsRaisesNoFalse|TestAProxyTakesUpANewShard
LONG := $(LONG)|TestServersWithFiltersAndLimits|TestADemotionThatWaits|TestASplitByMonthMakes|TestRulesThatWouldStrand
LONG := $(LONG)|TestLoadDataReadsFiles|TestAnotherProxyFinishes|TestGeneratedWorlds|TestGeneratedTransactions|TestSplitTables$$|TestAPlannedSwitch
LONG := $(LONG)|TestAMoveFindsDirect|TestAnIDStaysUniqueWhen|TestGivenIDsWait|TestGivenIDsHave|TestAnIDIsRefused|TestManyIDsMeet|TestAHomeShardThatTakesNo|TestAnInsertThatCommits
LONG := $(LONG)|TestADeadlockAcross|TestGatheredWrites$$|TestReadsNeverSeeHalf|TestRowsLandWhere|TestACommitEndsTruthfully|TestAFirewall|TestFinish
LONG := $(LONG)|TestMoreShardsCost|TestLongValuesAre|TestGeneratedNames|TestTriggersThatStay|TestUpsertFromDerived|TestKeysThatOnlyAServer
LONG := $(LONG)|TestWritesThroughAView|TestProceduresRunOn|TestTablesMadeFromWhole|TestACopiedDefinition|TestANewMonthKeeps
LONG := $(LONG)|TestARowThatMovesWhile|TestAStatementByID|TwoShardsOfSixtyFour
LONG := $(LONG)|TestEveryKindOfWriteLeaves|TestReadsLeaveAReplica|TestALockingStatementThatMeets
LONG := $(LONG)|TestAPromotedReplicasLost|TestLossesFromBefore|TestAPreparedBranchIsNoLoss|TestAMoveWaitsForTorn|TestEvidenceOutlasts|TestVeryManyLosses|TestMending
LONG := $(LONG)|TestNoKindOfReadIsTorn|TestEveryKindOfReadIsTorn|TestFewReadersOfTwo|TestFewOrdersAndPayments
LONG := $(LONG)|TestAReadOnlyTransactionKeepsItsState|TestTheIDsOfLostConnections|TestALongReadCommitted
LONG := $(LONG)|TestTimeIDsOutlast|TestTimeIDsAreTurned|TestChaosOfKeys
LONG := $(LONG)|TestALookupFindsAValue|TestALookupPassesOver|TestALookupOnALagging|TestALockingLookup|TestALookupNeedsNoShard
LONG := $(LONG)|TestMovesCarryKeys|TestABuildUnderUpdates|TestAFrozenProxyCannot|TestAnOldSnapshotAndALagging|TestTheSweeperRemoves|TestAReloadBuilds
LONG := $(LONG)|TestABuildWaitsForAPrepared|TestATornTransactionKeeps|TestAnIndexIsKeptUp|TestAMoveAdoptsChildren
LONG := $(LONG)|TestSchemaChangesAroundForeignKeys|TestAChangeCannot|TestNoOrphanSlipsIn|TestKeysThatWereLeftOut|TestAUniqueIndexIsBuiltBeside
LONG := $(LONG)|TestTheCorpusCanBeExplained|TestExplainGoesWhere|TestExplainInAMove|TestALookupJoinNeeds|TestCopiesHaveThe|TestKeptCopies|TestFullTextRowsAre|TestJoinsCopyWhat|TestPagesOfAJoin|TestMatchInAGather
# This one needs 8 GiB of temporary space, and runs in `make chaos`.
HUGE := TestAMoveFollowsALogFileOfOverFourGiB

.PHONY: build dist demo test test-long test-clients test-deploy test-mysql-8.0 test-mysql-9 lint lint-clients chaos bench fuzz

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/shardgate ./cmd/shardgate

dist:
	scripts/dist.sh $(VERSION)

demo: build
	@scripts/install.sh server
	@bin/shardgate demo

test:
	@scripts/install.sh mysql mariadb
	go test -race -timeout 30m -parallel 4 -skip '$(LONG)|$(HUGE)' ./...

test-long:
	@scripts/install.sh mysql mariadb
	go test -race -timeout 40m -parallel 4 -run '$(LONG)' ./test

# For one client: make test-clients ONLY=django
test-clients: lint-clients
	@scripts/install.sh mysql mariadb
	go test ./test -tags clients -run 'TestClients/$(ONLY)' -count 1 -timeout 10m -parallel 2

test-deploy:
	@scripts/install.sh mysql mariadb deploy
	go test ./test -tags deploy -run '^TestDeploy' -count 1 -timeout 10m -parallel 2

test-mysql-8.0 test-mysql-9: test-%:
	@scripts/install.sh $*
	PATH=$(HOME)/.cache/shardgate/$*/bin:$$PATH go test ./test -run 'Corpus/.*/mysql|TestSetOperationsTakeNoNull/mysql' -count 1

lint:
	@scripts/install.sh linters
	@unformatted=$$(gofmt -l . | grep -v /node_modules/); if [ -n "$$unformatted" ]; then echo "run gofmt on: $$unformatted"; exit 1; fi
	go vet -tags clients,deploy ./...
	GOOS=darwin go vet ./internal/wire ./internal/sandbox
	$(LINTER) run --build-tags clients,deploy
	shellcheck scripts/*.sh deploy/compose/*.sh .ci/run

lint-clients:
	@scripts/install.sh linters clients
	cd test/clients && go vet ./... && $(LINTER) run
	cd test/clients && $(PYTHON) -m ruff check && $(PYTHON) -m ruff format --check
	cd test/clients && $(PYTHON) -m mypy django/main.py django/shop && $(PYTHON) -m mypy sqlalchemy/shop.py
	cd test/clients/sequelize && npm run --silent lint
	cd test/clients/pdo && php -l shop.php && phpcs
	cd test/clients/activerecord && rubocop --format quiet
	javac -Xlint:all -Werror -d bin/jdbc test/clients/jdbc/Shop.java

# For example: make chaos FLAGS='-seed 7 -faults 21 -reads 10000', or FLAGS='-run ChaosOfKeys'
chaos:
	@scripts/install.sh mysql mariadb
	go test ./test -run 'Chaos|TornInAMove|$(HUGE)' -v -count 1 -timeout 2h -parallel 2 -faults 210 -reads 100000 $(FLAGS)

# For example: make bench FLAGS='-server mariadb -only point'
bench: build
	@scripts/install.sh mysql mariadb load
	go run ./test/bench $(FLAGS)

fuzz:
	go test ./internal/sqltext -run '^$$' -fuzz FuzzRead -fuzztime 1m
	go test ./internal/wire -run '^$$' -fuzz FuzzDecoders -fuzztime 1m
	go test ./rewrite -run '^$$' -fuzz FuzzPlan -fuzztime 1m
	go test ./internal/write -run '^$$' -fuzz FuzzDelimited -fuzztime 1m
	go test ./internal/marks -run '^$$' -fuzz FuzzParsers -fuzztime 1m
	go test ./conf -run '^$$' -fuzz FuzzLoad -fuzztime 1m
