pragma auto_vacuum = 2;
pragma application_id = 1299530087;
pragma user_version = 4;
pragma journal_mode = wal;
begin;
CREATE TABLE "facts" (
   "name" TEXT PRIMARY KEY,
   "value" TEXT NOT NULL
);
insert into facts values ('uri_prefix', 'https://host.example.org:9000/c939cf0b3c61');
insert into facts values ('cursor', '{"stream":"b837d319381cb61c","number":5}');
insert into facts values ('aged_to', '1798785509.9627383');
insert into facts values ('epoch', '1798785512.2548025');
CREATE TABLE outbox (number integer primary key autoincrement, reader text not null, items blob not null);
insert into outbox values (11, 'jss', x'9282a474797065a34c6f67a56576656e7496d93468747470733a2f2f686f73742e6578616d706c652e6f72673a393030302f63393339636630623363363130303030303030303036cb41dacdd279fbea81a56167656e74a65265674a6f6282a26964a136aa65786563757461626c65a82f62696e2f6361740082a474797065a34c6f67a56576656e7496d93468747470733a2f2f686f73742e6578616d706c652e6f72673a393030302f63393339636630623363363130303030303030303036cb41dacdd279fbea81a56167656e74a4486f6c6483a6726561736f6eb068656c64206279206974732075736572a4636f6465ac68656c645f62795f75736572a872657472795f6174c000');
insert into outbox values (12, 'jss', x'9182a474797065a6457870656374a8626f6f6b696e67739185a473697465a56c6f63616ca46370757301a57374617274cb41dace26da08820aa3656e64cb41dace2a5e08820ab0736974655f7265736572766174696f6ea0');
CREATE TABLE "fetched" (
   "job" INTEGER PRIMARY KEY,
   "ended" REAL NOT NULL
);
insert into fetched values (1, 1798785511.2050152);
CREATE TABLE expiring (mark integer primary key autoincrement, job integer not null unique, ended real not null, owner text not null, warned real);
CREATE TABLE "jobs" (
   "id" INTEGER PRIMARY KEY,
   "parent" INTEGER,
   "place" INTEGER,
   "state" TEXT NOT NULL,
   "active" INTEGER NOT NULL,
   "record" BLOB NOT NULL
);
insert into jobs values (1, null, 0, 'done', 0, cast('{"id":1,"name":"done","state":"done","submitted_at":1798785510.4560025,"waiting_since":1798785510.4560025,"queue_position":1798785510.4560025,"status":{"exit_code":0,"attempts":1,"sites":["local"],"places":[{"site":"local","host":"host.example.org","cpus":1,"ranks":0}],"usage":[{"attempt":1,"wall_time":0.011,"cpu_time":0.006,"peak_memory":12.2}],"started_at":1798785511.1944802,"ended_at":1798785511.2050152},"dispatch":{"number":1,"last_started":1},"retries":{},"control":{},"membership":{}}' as blob));
insert into jobs values (2, null, 0, 'failed', 0, cast('{"id":2,"name":"failed","state":"failed","submitted_at":1798785510.6843393,"waiting_since":1798785510.6843393,"queue_position":1798785510.6843393,"status":{"reason":"the program exited with code 3","reason_code":"exit_code","exit_code":3,"attempts":1,"sites":["local"],"places":[{"site":"local","host":"host.example.org","cpus":1,"ranks":0}],"usage":[{"attempt":1,"wall_time":0.02,"cpu_time":0.002,"peak_memory":12.1}],"started_at":1798785511.1910605,"ended_at":1798785511.2104754,"last_line":"oops"},"dispatch":{"number":1,"last_started":1},"retries":{},"control":{},"membership":{}}' as blob));
insert into jobs values (3, null, 0, 'done', 0, cast('{"id":3,"name":"sweep","state":"done","submitted_at":1798785510.9751475,"waiting_since":1798785510.9751475,"queue_position":1798785510.9751475,"status":{"exit_code":0,"sites":["local"],"started_at":1798785511.2131844,"ended_at":1798785511.2478528},"dispatch":{},"retries":{},"control":{},"membership":{},"tally":{"kind":"parametric","size":2,"cursor":2,"ended":{"done":2},"site_results":{"local":[2,0]}}}' as blob));
insert into jobs values (4, null, 0, 'failed', 0, cast('{"id":4,"name":"dag","state":"failed","submitted_at":1798785511.3760316,"waiting_since":1798785511.3760316,"queue_position":1798785511.3760316,"status":{"reason":"2 of 2 did not succeed; 4.A failed: the program exited with code 1","reason_code":"members_failed","exit_code":1,"sites":["local"],"started_at":1798785511.386632,"ended_at":1798785511.3963294},"dispatch":{},"retries":{},"control":{},"membership":{},"tally":{"kind":"dag","size":2,"ended":{"failed":1},"first_failure":"4.A failed: the program exited with code 1"}}' as blob));
insert into jobs values (5, null, 0, 'waiting', 1, cast('{"id":5,"name":"waiting","state":"waiting","submitted_at":1798785511.6464906,"waiting_since":1798785511.6464906,"queue_position":1798785511.6464906,"job_class":"71857576257465c79b10f75258efe1f3","status":{},"dispatch":{},"retries":{},"control":{},"membership":{}}' as blob));
insert into jobs values (6, null, 0, 'held', 1, cast('{"id":6,"name":"held","state":"held","submitted_at":1798785511.936188,"waiting_since":1798785511.936188,"queue_position":1798785511.936188,"job_class":"71857576257465c77d6809d82cb399c9","status":{"reason":"held by its user","reason_code":"held_by_user"},"dispatch":{},"retries":{},"control":{},"membership":{}}' as blob));
insert into jobs values (1099511627777, 3, 0, 'done', 0, cast('{"id":1099511627777,"name":"sweep","state":"done","submitted_at":1798785510.9751475,"waiting_since":1798785510.975359,"queue_position":1798785510.975369,"status":{"exit_code":0,"attempts":1,"sites":["local"],"places":[{"site":"local","host":"host.example.org","cpus":1,"ranks":0}],"usage":[{"attempt":1,"wall_time":0.012,"cpu_time":0.002,"peak_memory":0.2}],"started_at":1798785511.2131844,"ended_at":1798785511.2249727},"dispatch":{"number":1,"last_started":1},"retries":{},"control":{},"membership":{"parent":3,"label":"3.0","tail":"0000000003.0"}}' as blob));
insert into jobs values (1099511627778, 3, 1, 'done', 0, cast('{"id":1099511627778,"name":"sweep","state":"done","submitted_at":1798785510.9751475,"waiting_since":1798785510.975359,"queue_position":1798785510.975389,"status":{"exit_code":0,"attempts":1,"sites":["local"],"places":[{"site":"local","host":"host.example.org","cpus":1,"ranks":0}],"usage":[{"attempt":1,"wall_time":0.006,"cpu_time":0.002,"peak_memory":12.2}],"started_at":1798785511.2374718,"ended_at":1798785511.2431014},"dispatch":{"number":1,"last_started":1},"retries":{},"control":{},"membership":{"parent":3,"place":1,"label":"3.1","tail":"0000000003.1"}}' as blob));
insert into jobs values (1099511627779, 4, 0, 'failed', 0, cast('{"id":1099511627779,"name":"A","state":"failed","submitted_at":1798785511.3760316,"waiting_since":1798785511.3762493,"queue_position":1798785511.3762593,"status":{"reason":"the program exited with code 1","reason_code":"exit_code","exit_code":1,"attempts":1,"sites":["local"],"places":[{"site":"local","host":"host.example.org","cpus":1,"ranks":0}],"usage":[{"attempt":1,"wall_time":0.004,"cpu_time":0.002,"peak_memory":12.2}],"started_at":1798785511.386632,"ended_at":1798785511.3907456},"dispatch":{"number":1,"last_started":1},"retries":{},"control":{},"membership":{"parent":4,"label":"4.A","tail":"0000000004.0","gives_up":true}}' as blob));
insert into jobs values (1099511627780, 4, 1, 'aborted', 0, cast('{"id":1099511627780,"name":"B","state":"aborted","submitted_at":1798785511.3760316,"waiting_since":1798785511.3944964,"queue_position":1798785511.3944964,"status":{},"dispatch":{"number":1},"retries":{},"control":{},"membership":{"parent":4,"place":1,"label":"4.B","tail":"0000000004.1","round":-1,"gives_up":true,"stage":"early"}}' as blob));
CREATE TABLE state_counts (state text primary key, jobs integer not null) without rowid;
insert into state_counts values ('done', 2);
insert into state_counts values ('failed', 2);
insert into state_counts values ('held', 1);
insert into state_counts values ('running', 0);
insert into state_counts values ('scheduled', 0);
insert into state_counts values ('waiting', 1);
CREATE TABLE "work" (
   "id" INTEGER PRIMARY KEY,
   "record" BLOB NOT NULL
, template text);
insert into work values (1, cast('{"description":{"executable":"/bin/sh","name":"done","arguments":"-c ''echo hello; cp in.txt small; seq 1000 > large''","input_sandbox":["in.txt"],"output_sandbox":["small","large"],"attributes":{"cpunumber":"1","jobname":"\"done\"","executable":"\"/bin/sh\"","inputsandbox":"\"in.txt\"","outputsandbox":"{\"small\", \"large\"}","arguments":"\"-c ''echo hello; cp in.txt small; seq 1000 > large''\""}},"inputs":[{"name":"in.txt","sha256":"96d7fae8adb7286a419a88f78c13d35fb782d63df654b7db56f154765698b754","size":11,"path":"/home/alice/folder/in.txt","mode":420,"mtime":1798785509184446631}],"umask":18,"limits":{"RLIMIT_AS":-1,"RLIMIT_CORE":0,"RLIMIT_CPU":-1,"RLIMIT_DATA":-1,"RLIMIT_FSIZE":-1,"RLIMIT_MEMLOCK":8388608,"RLIMIT_NOFILE":20000,"RLIMIT_NPROC":96345,"RLIMIT_RSS":-1,"RLIMIT_STACK":8388608},"home":"/home/alice","submitted":1798785509.3708026,"folder":"/home/alice/folder"}' as blob), null);
insert into work values (2, cast('{"description":{"executable":"/bin/sh","name":"failed","arguments":"-c ''echo oops >&2; exit 3''","attributes":{"cpunumber":"1","jobname":"\"failed\"","executable":"\"/bin/sh\"","arguments":"\"-c ''echo oops >&2; exit 3''\""}},"umask":18,"limits":{"RLIMIT_AS":-1,"RLIMIT_CORE":0,"RLIMIT_CPU":-1,"RLIMIT_DATA":-1,"RLIMIT_FSIZE":-1,"RLIMIT_MEMLOCK":8388608,"RLIMIT_NOFILE":20000,"RLIMIT_NPROC":96345,"RLIMIT_RSS":-1,"RLIMIT_STACK":8388608},"home":"/home/alice","submitted":1798785510.652957}' as blob), null);
insert into work values (5, cast('{"description":{"executable":"/bin/echo","name":"waiting","arguments":"at last","attributes":{"cpunumber":"1","jobname":"\"waiting\"","executable":"\"/bin/echo\"","arguments":"\"at last\"","requirements":"other.Name == \"new\""}},"umask":18,"limits":{"RLIMIT_AS":-1,"RLIMIT_CORE":0,"RLIMIT_CPU":-1,"RLIMIT_DATA":-1,"RLIMIT_FSIZE":-1,"RLIMIT_MEMLOCK":8388608,"RLIMIT_NOFILE":20000,"RLIMIT_NPROC":96345,"RLIMIT_RSS":-1,"RLIMIT_STACK":8388608},"home":"/home/alice","submitted":1798785511.6178958}' as blob), null);
insert into work values (6, cast('{"description":{"executable":"/bin/cat","name":"held","arguments":"in.txt","input_sandbox":["in.txt"],"attributes":{"cpunumber":"1","jobname":"\"held\"","executable":"\"/bin/cat\"","arguments":"\"in.txt\"","inputsandbox":"\"in.txt\""}},"inputs":[{"name":"in.txt","sha256":"96d7fae8adb7286a419a88f78c13d35fb782d63df654b7db56f154765698b754","size":11,"path":"/home/alice/folder/in.txt","mode":420,"mtime":1798785509184446631}],"umask":18,"limits":{"RLIMIT_AS":-1,"RLIMIT_CORE":0,"RLIMIT_CPU":-1,"RLIMIT_DATA":-1,"RLIMIT_FSIZE":-1,"RLIMIT_MEMLOCK":8388608,"RLIMIT_NOFILE":20000,"RLIMIT_NPROC":96345,"RLIMIT_RSS":-1,"RLIMIT_STACK":8388608},"home":"/home/alice","submitted":1798785511.8962736,"folder":"/home/alice/folder"}' as blob), null);
insert into work values (1099511627777, cast('{"key":"0","columns":["a"]}' as blob), '9815798188fb137fedbb');
insert into work values (1099511627778, cast('{"key":"1","columns":["b"]}' as blob), '9815798188fb137fedbb');
insert into work values (1099511627779, cast('{"description":{"executable":"/bin/false","attributes":{"cpunumber":"1","executable":"\"/bin/false\""}},"umask":18,"limits":{"RLIMIT_AS":-1,"RLIMIT_CORE":0,"RLIMIT_CPU":-1,"RLIMIT_DATA":-1,"RLIMIT_FSIZE":-1,"RLIMIT_MEMLOCK":8388608,"RLIMIT_NOFILE":20000,"RLIMIT_NPROC":96345,"RLIMIT_RSS":-1,"RLIMIT_STACK":8388608},"home":"/home/alice","submitted":1798785511.3347888}' as blob), null);
insert into work values (1099511627780, cast('{"description":{"executable":"/bin/true","attributes":{"cpunumber":"1","executable":"\"/bin/true\""}},"umask":18,"limits":{"RLIMIT_AS":-1,"RLIMIT_CORE":0,"RLIMIT_CPU":-1,"RLIMIT_DATA":-1,"RLIMIT_FSIZE":-1,"RLIMIT_MEMLOCK":8388608,"RLIMIT_NOFILE":20000,"RLIMIT_NPROC":96345,"RLIMIT_RSS":-1,"RLIMIT_STACK":8388608},"home":"/home/alice","submitted":1798785511.3347888}' as blob), null);
CREATE TABLE "group_specs" (
   "id" INTEGER PRIMARY KEY,
   "record" BLOB NOT NULL
);
insert into group_specs values (3, cast('{"type":"sweep","runs":[{"template":{"description":{"executable":"/bin/echo","name":"sweep","arguments":"mstr0prm","environment":{"ParameterValue":"mstr0prm"},"attributes":{"cpunumber":"1","jobname":"\"sweep\"","executable":"\"/bin/echo\"","arguments":"\"mstr0prm\""}},"umask":18,"limits":{"RLIMIT_AS":-1,"RLIMIT_CORE":0,"RLIMIT_CPU":-1,"RLIMIT_DATA":-1,"RLIMIT_FSIZE":-1,"RLIMIT_MEMLOCK":8388608,"RLIMIT_NOFILE":20000,"RLIMIT_NPROC":96345,"RLIMIT_RSS":-1,"RLIMIT_STACK":8388608},"home":"/home/alice","submitted":1798785510.927431},"count":2,"columns":[{"values":["a","b"]}],"names":["item"]}],"name":"sweep"}' as blob));
insert into group_specs values (4, cast('{"type":"graph","kind":"dag","nodes":[{"key":"A","job":{"description":{"executable":"/bin/false","attributes":{"cpunumber":"1","executable":"\"/bin/false\""}},"umask":18,"limits":{"RLIMIT_AS":-1,"RLIMIT_CORE":0,"RLIMIT_CPU":-1,"RLIMIT_DATA":-1,"RLIMIT_FSIZE":-1,"RLIMIT_MEMLOCK":8388608,"RLIMIT_NOFILE":20000,"RLIMIT_NPROC":96345,"RLIMIT_RSS":-1,"RLIMIT_STACK":8388608},"home":"/home/alice","submitted":1798785511.3347888}},{"key":"B","job":{"description":{"executable":"/bin/true","attributes":{"cpunumber":"1","executable":"\"/bin/true\""}},"umask":18,"limits":{"RLIMIT_AS":-1,"RLIMIT_CORE":0,"RLIMIT_CPU":-1,"RLIMIT_DATA":-1,"RLIMIT_FSIZE":-1,"RLIMIT_MEMLOCK":8388608,"RLIMIT_NOFILE":20000,"RLIMIT_NPROC":96345,"RLIMIT_RSS":-1,"RLIMIT_STACK":8388608},"home":"/home/alice","submitted":1798785511.3347888}}],"edges":[[[0],[1]]],"name":"dag","umask":18,"soft_limits":{"RLIMIT_AS":-1,"RLIMIT_CORE":0,"RLIMIT_CPU":-1,"RLIMIT_DATA":-1,"RLIMIT_FSIZE":-1,"RLIMIT_MEMLOCK":8388608,"RLIMIT_NOFILE":20000,"RLIMIT_NPROC":96345,"RLIMIT_RSS":-1,"RLIMIT_STACK":8388608},"submitted":1798785511.3347888}' as blob));
CREATE TABLE "pending_messages" (
   "key" TEXT PRIMARY KEY,
   "record" BLOB NOT NULL
);
CREATE TABLE "answers" (
   "key" TEXT PRIMARY KEY,
   "time" REAL NOT NULL,
   "objections" BLOB NOT NULL
);
CREATE TABLE receipts (key text primary key, digest text not null, first integer not null, count integer not null, time real not null default (strftime('%s', 'now')));
insert into receipts values ('fed9eac3c39900315e6a48398a324633/0', 'bcdc8c5f135603a0485f422ac6b02b32cd3d9ad6bb64ae4c32d93672ab1746c8', 1, 1, 1798785510.0);
insert into receipts values ('3f2679f354a9bac3159dabb3fb5161c1/0', '3df71e11526e97d5a28fc9bcabb8845e78f6f62349cbb21c6a475a180b4eaac9', 2, 1, 1798785510.0);
insert into receipts values ('6e1dfc64b9a2222e3b029e48e30aaff6/0', '85f68285f90d23ed13d2f94fc660296ba6da52dbe0ca2c18dd8ccf204076d943', 3, 1, 1798785510.0);
insert into receipts values ('685f15e1edbcc9aa70c9df683e3d32ca/0', '4037c202035ed6be09c1a56d98713281243f9750a1e481e8a2e9334d14d86e9d', 4, 1, 1798785511.0);
insert into receipts values ('b134da06363be6a0f55c625ddcac5a1a/0', 'ec01cccae367fb9e11221ebd186ecd7a6a0ce545723338e44298794fc6dcc1d1', 5, 1, 1798785511.0);
insert into receipts values ('a8faa8db503275cd2ccfddec8bfed736/0', 'f2ba8f8e8fa572f554e94a81e5ba4a98a02fd9b8ea89a741c5c4e9ed65592a82', 6, 1, 1798785511.0);
CREATE TABLE "purges" (
   "id" INTEGER PRIMARY KEY,
   "root" INTEGER NOT NULL,
   "uri" TEXT
);
CREATE TABLE inputs (digest text not null, job integer not null, primary key (digest, job)) without rowid;
insert into inputs values ('96d7fae8adb7286a419a88f78c13d35fb782d63df654b7db56f154765698b754', 1);
insert into inputs values ('96d7fae8adb7286a419a88f78c13d35fb782d63df654b7db56f154765698b754', 6);
CREATE TABLE load (grain integer, start integer, site text, cpus integer not null, moment real not null, primary key (grain, start, site)) without rowid;
insert into load values (60, 1798785480, 'local', 0, -0.05148148536682129);
insert into load values (3600, 1798783200, 'local', 0, -0.05148148536682129);
CREATE TABLE "templates" (
   "key" TEXT PRIMARY KEY,
   "job" INTEGER NOT NULL,
   "record" BLOB NOT NULL
);
insert into templates values ('9815798188fb137fedbb', 3, cast('{"type":"Template","key":"9815798188fb137fedbb","group":"https://host.example.org:9000/c939cf0b3c610000000003","work":{"description":{"executable":"/bin/echo","name":"sweep","arguments":"mstr0prm","environment":{"ParameterValue":"mstr0prm"},"attributes":{"cpunumber":"1","jobname":"\"sweep\"","executable":"\"/bin/echo\"","arguments":"\"mstr0prm\""}},"umask":18,"limits":{"RLIMIT_AS":-1,"RLIMIT_CORE":0,"RLIMIT_CPU":-1,"RLIMIT_DATA":-1,"RLIMIT_FSIZE":-1,"RLIMIT_MEMLOCK":8388608,"RLIMIT_NOFILE":20000,"RLIMIT_NPROC":96345,"RLIMIT_RSS":-1,"RLIMIT_STACK":8388608},"home":"/home/alice","submitted":1798785510.927431},"names":["item"]}' as blob));
CREATE TABLE "calls" (
   "key" TEXT PRIMARY KEY,
   "id" TEXT NOT NULL,
   "job" INTEGER NOT NULL
);
delete from sqlite_sequence;
insert into sqlite_sequence values ('outbox', 12);
CREATE INDEX "outbox_reader"
    ON "outbox" ("reader", "number");
CREATE INDEX "expiring_owner"
    ON "expiring" ("owner", "warned");
CREATE INDEX jobs_active on jobs (id) where active;
CREATE UNIQUE INDEX jobs_members on jobs (parent, place) where parent is not null;
CREATE INDEX jobs_troubled on jobs (parent, place) where state in ('failed', 'aborted');
CREATE INDEX jobs_state on jobs (state) where parent is null;
CREATE TRIGGER job_added after insert on jobs when new.parent is null begin insert into state_counts values (new.state, 1) on conflict (state) do update set jobs = jobs + 1; end;
CREATE TRIGGER job_removed after delete on jobs when old.parent is null begin update state_counts set jobs = jobs - 1 where state = old.state; end;
CREATE TRIGGER job_moved after update of state on jobs when new.parent is null and new.state != old.state
            begin update state_counts set jobs = jobs - 1 where state = old.state; insert into state_counts values (new.state, 1) on conflict (state) do update set jobs = jobs + 1; end;
CREATE INDEX "answers_time"
    ON "answers" ("time");
CREATE INDEX "purges_root"
    ON "purges" ("root");
CREATE INDEX "inputs_job"
    ON "inputs" ("job");
CREATE INDEX "templates_job"
    ON "templates" ("job");
CREATE INDEX "calls_job"
    ON "calls" ("job");
commit;
