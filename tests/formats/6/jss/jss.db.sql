pragma auto_vacuum = 2;
pragma application_id = 1299532371;
pragma user_version = 4;
pragma journal_mode = wal;
begin;
CREATE TABLE "facts" (
   "name" TEXT PRIMARY KEY,
   "value" TEXT NOT NULL
);
insert into facts values ('stream', 'b837d319381cb61c');
insert into facts values ('pilot_port', '29700');
insert into facts values ('site:local', '["ea277207ebaee5b7",{"system":"LINUX","architecture":"X86_64","python":"3.11 at /opt/muster/bin/python","builds":{"mpich 5.0":"/opt/muster/bin","openmpi 4.1":"/opt/muster/bin"},"partial":false,"workdir":"","node_cpus":2,"node_memory":24102,"nodes":0,"cpus":0,"longest":0,"free_cpus":null,"waiting_jobs":0,"attributes":{},"node_types":[],"runtime":"","runtime_problem":""}]');
CREATE TABLE outbox (number integer primary key autoincrement, reader text not null, items blob not null);
insert into outbox values (5, 'https://host.example.org:9000/c939cf0b3c61', x'9386a474797065a752756e6e696e67a3757269d93668747470733a2f2f686f73742e6578616d706c652e6f72673a393030302f633933396366306233633631303030303030303030342e30a673657269616c01a474696d65cb41dacdd279d8be94a5736974657391a56c6f63616ca6706c616365739184a473697465a56c6f63616ca4686f7374b0686f73742e6578616d706c652e6f7267a46370757301a572616e6b730086a474797065a5456e646564a3757269d93668747470733a2f2f686f73742e6578616d706c652e6f72673a393030302f633933396366306233633631303030303030303030342e31a673657269616c01a474696d65cb41dacdd279d901faa76f7574636f6d65a977697468647261776ea6726561736f6ed92c6974207761732073656e742061686561642c2062757420342e4120686173206e6f74207375636365656465648ba474797065a5456e646564a3757269d93668747470733a2f2f686f73742e6578616d706c652e6f72673a393030302f633933396366306233633631303030303030303030342e30a673657269616c01a474696d65cb41dacdd279d901faa76f7574636f6d65a66661696c6564a4636f6465a9657869745f636f6465a6726561736f6ebe7468652070726f6772616d20657869746564207769746820636f64652031a9657869745f636f646501a773746172746564c3a5736974657391a56c6f63616ca5757361676584a7617474656d707401a977616c6c5f74696d65cb3f70624dd2f1a9fca86370755f74696d65cb3f60624dd2f1a9fcab7065616b5f6d656d6f7279cb4028666666666666');
CREATE TABLE "attempts" (
   "id" INTEGER PRIMARY KEY,
   "uri" TEXT NOT NULL,
   "serial" INTEGER NOT NULL,
   "record" BLOB,
   "outputs" BLOB
);
insert into attempts values (1, 'https://host.example.org:9000/c939cf0b3c610000000001', 1, null, cast('[{"name":"","sha256":"5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03","size":6,"executable":false,"key":"1/0.0","content":"aGVsbG8K"},{"name":"small","sha256":"96d7fae8adb7286a419a88f78c13d35fb782d63df654b7db56f154765698b754","size":11,"executable":false,"key":"1/0.2","content":"c29tZSBpbnB1dAo=","mode":420,"mtime":1798785511198941172},{"name":"large","sha256":"67d4ff71d43921d5739f387da09746f405e425b07d727e4c69d029461d1f051f","size":3893,"executable":false,"key":"1/0.3","content":"MQoyCjMKNAo1CjYKNwo4CjkKMTAKMTEKMTIKMTMKMTQKMTUKMTYKMTcKMTgKMTkKMjAKMjEKMjIKMjMKMjQKMjUKMjYKMjcKMjgKMjkKMzAKMzEKMzIKMzMKMzQKMzUKMzYKMzcKMzgKMzkKNDAKNDEKNDIKNDMKNDQKNDUKNDYKNDcKNDgKNDkKNTAKNTEKNTIKNTMKNTQKNTUKNTYKNTcKNTgKNTkKNjAKNjEKNjIKNjMKNjQKNjUKNjYKNjcKNjgKNjkKNzAKNzEKNzIKNzMKNzQKNzUKNzYKNzcKNzgKNzkKODAKODEKODIKODMKODQKODUKODYKODcKODgKODkKOTAKOTEKOTIKOTMKOTQKOTUKOTYKOTcKOTgKOTkKMTAwCjEwMQoxMDIKMTAzCjEwNAoxMDUKMTA2CjEwNwoxMDgKMTA5CjExMAoxMTEKMTEyCjExMwoxMTQKMTE1CjExNgoxMTcKMTE4CjExOQoxMjAKMTIxCjEyMgoxMjMKMTI0CjEyNQoxMjYKMTI3CjEyOAoxMjkKMTMwCjEzMQoxMzIKMTMzCjEzNAoxMzUKMTM2CjEzNwoxMzgKMTM5CjE0MAoxNDEKMTQyCjE0MwoxNDQKMTQ1CjE0NgoxNDcKMTQ4CjE0OQoxNTAKMTUxCjE1MgoxNTMKMTU0CjE1NQoxNTYKMTU3CjE1OAoxNTkKMTYwCjE2MQoxNjIKMTYzCjE2NAoxNjUKMTY2CjE2NwoxNjgKMTY5CjE3MAoxNzEKMTcyCjE3MwoxNzQKMTc1CjE3NgoxNzcKMTc4CjE3OQoxODAKMTgxCjE4MgoxODMKMTg0CjE4NQoxODYKMTg3CjE4OAoxODkKMTkwCjE5MQoxOTIKMTkzCjE5NAoxOTUKMTk2CjE5NwoxOTgKMTk5CjIwMAoyMDEKMjAyCjIwMwoyMDQKMjA1CjIwNgoyMDcKMjA4CjIwOQoyMTAKMjExCjIxMgoyMTMKMjE0CjIxNQoyMTYKMjE3CjIxOAoyMTkKMjIwCjIyMQoyMjIKMjIzCjIyNAoyMjUKMjI2CjIyNwoyMjgKMjI5CjIzMAoyMzEKMjMyCjIzMwoyMzQKMjM1CjIzNgoyMzcKMjM4CjIzOQoyNDAKMjQxCjI0MgoyNDMKMjQ0CjI0NQoyNDYKMjQ3CjI0OAoyNDkKMjUwCjI1MQoyNTIKMjUzCjI1NAoyNTUKMjU2CjI1NwoyNTgKMjU5CjI2MAoyNjEKMjYyCjI2MwoyNjQKMjY1CjI2NgoyNjcKMjY4CjI2OQoyNzAKMjcxCjI3MgoyNzMKMjc0CjI3NQoyNzYKMjc3CjI3OAoyNzkKMjgwCjI4MQoyODIKMjgzCjI4NAoyODUKMjg2CjI4NwoyODgKMjg5CjI5MAoyOTEKMjkyCjI5MwoyOTQKMjk1CjI5NgoyOTcKMjk4CjI5OQozMDAKMzAxCjMwMgozMDMKMzA0CjMwNQozMDYKMzA3CjMwOAozMDkKMzEwCjMxMQozMTIKMzEzCjMxNAozMTUKMzE2CjMxNwozMTgKMzE5CjMyMAozMjEKMzIyCjMyMwozMjQKMzI1CjMyNgozMjcKMzI4CjMyOQozMzAKMzMxCjMzMgozMzMKMzM0CjMzNQozMzYKMzM3CjMzOAozMzkKMzQwCjM0MQozNDIKMzQzCjM0NAozNDUKMzQ2CjM0NwozNDgKMzQ5CjM1MAozNTEKMzUyCjM1MwozNTQKMzU1CjM1NgozNTcKMzU4CjM1OQozNjAKMzYxCjM2MgozNjMKMzY0CjM2NQozNjYKMzY3CjM2OAozNjkKMzcwCjM3MQozNzIKMzczCjM3NAozNzUKMzc2CjM3NwozNzgKMzc5CjM4MAozODEKMzgyCjM4MwozODQKMzg1CjM4NgozODcKMzg4CjM4OQozOTAKMzkxCjM5MgozOTMKMzk0CjM5NQozOTYKMzk3CjM5OAozOTkKNDAwCjQwMQo0MDIKNDAzCjQwNAo0MDUKNDA2CjQwNwo0MDgKNDA5CjQxMAo0MTEKNDEyCjQxMwo0MTQKNDE1CjQxNgo0MTcKNDE4CjQxOQo0MjAKNDIxCjQyMgo0MjMKNDI0CjQyNQo0MjYKNDI3CjQyOAo0MjkKNDMwCjQzMQo0MzIKNDMzCjQzNAo0MzUKNDM2CjQzNwo0MzgKNDM5CjQ0MAo0NDEKNDQyCjQ0Mwo0NDQKNDQ1CjQ0Ngo0NDcKNDQ4CjQ0OQo0NTAKNDUxCjQ1Mgo0NTMKNDU0CjQ1NQo0NTYKNDU3CjQ1OAo0NTkKNDYwCjQ2MQo0NjIKNDYzCjQ2NAo0NjUKNDY2CjQ2Nwo0NjgKNDY5CjQ3MAo0NzEKNDcyCjQ3Mwo0NzQKNDc1CjQ3Ngo0NzcKNDc4CjQ3OQo0ODAKNDgxCjQ4Mgo0ODMKNDg0CjQ4NQo0ODYKNDg3CjQ4OAo0ODkKNDkwCjQ5MQo0OTIKNDkzCjQ5NAo0OTUKNDk2CjQ5Nwo0OTgKNDk5CjUwMAo1MDEKNTAyCjUwMwo1MDQKNTA1CjUwNgo1MDcKNTA4CjUwOQo1MTAKNTExCjUxMgo1MTMKNTE0CjUxNQo1MTYKNTE3CjUxOAo1MTkKNTIwCjUyMQo1MjIKNTIzCjUyNAo1MjUKNTI2CjUyNwo1MjgKNTI5CjUzMAo1MzEKNTMyCjUzMwo1MzQKNTM1CjUzNgo1MzcKNTM4CjUzOQo1NDAKNTQxCjU0Mgo1NDMKNTQ0CjU0NQo1NDYKNTQ3CjU0OAo1NDkKNTUwCjU1MQo1NTIKNTUzCjU1NAo1NTUKNTU2CjU1Nwo1NTgKNTU5CjU2MAo1NjEKNTYyCjU2Mwo1NjQKNTY1CjU2Ngo1NjcKNTY4CjU2OQo1NzAKNTcxCjU3Mgo1NzMKNTc0CjU3NQo1NzYKNTc3CjU3OAo1NzkKNTgwCjU4MQo1ODIKNTgzCjU4NAo1ODUKNTg2CjU4Nwo1ODgKNTg5CjU5MAo1OTEKNTkyCjU5Mwo1OTQKNTk1CjU5Ngo1OTcKNTk4CjU5OQo2MDAKNjAxCjYwMgo2MDMKNjA0CjYwNQo2MDYKNjA3CjYwOAo2MDkKNjEwCjYxMQo2MTIKNjEzCjYxNAo2MTUKNjE2CjYxNwo2MTgKNjE5CjYyMAo2MjEKNjIyCjYyMwo2MjQKNjI1CjYyNgo2MjcKNjI4CjYyOQo2MzAKNjMxCjYzMgo2MzMKNjM0CjYzNQo2MzYKNjM3CjYzOAo2MzkKNjQwCjY0MQo2NDIKNjQzCjY0NAo2NDUKNjQ2CjY0Nwo2NDgKNjQ5CjY1MAo2NTEKNjUyCjY1Mwo2NTQKNjU1CjY1Ngo2NTcKNjU4CjY1OQo2NjAKNjYxCjY2Mgo2NjMKNjY0CjY2NQo2NjYKNjY3CjY2OAo2NjkKNjcwCjY3MQo2NzIKNjczCjY3NAo2NzUKNjc2CjY3Nwo2NzgKNjc5CjY4MAo2ODEKNjgyCjY4Mwo2ODQKNjg1CjY4Ngo2ODcKNjg4CjY4OQo2OTAKNjkxCjY5Mgo2OTMKNjk0CjY5NQo2OTYKNjk3CjY5OAo2OTkKNzAwCjcwMQo3MDIKNzAzCjcwNAo3MDUKNzA2CjcwNwo3MDgKNzA5CjcxMAo3MTEKNzEyCjcxMwo3MTQKNzE1CjcxNgo3MTcKNzE4CjcxOQo3MjAKNzIxCjcyMgo3MjMKNzI0CjcyNQo3MjYKNzI3CjcyOAo3MjkKNzMwCjczMQo3MzIKNzMzCjczNAo3MzUKNzM2CjczNwo3MzgKNzM5Cjc0MAo3NDEKNzQyCjc0Mwo3NDQKNzQ1Cjc0Ngo3NDcKNzQ4Cjc0OQo3NTAKNzUxCjc1Mgo3NTMKNzU0Cjc1NQo3NTYKNzU3Cjc1OAo3NTkKNzYwCjc2MQo3NjIKNzYzCjc2NAo3NjUKNzY2Cjc2Nwo3NjgKNzY5Cjc3MAo3NzEKNzcyCjc3Mwo3NzQKNzc1Cjc3Ngo3NzcKNzc4Cjc3OQo3ODAKNzgxCjc4Mgo3ODMKNzg0Cjc4NQo3ODYKNzg3Cjc4OAo3ODkKNzkwCjc5MQo3OTIKNzkzCjc5NAo3OTUKNzk2Cjc5Nwo3OTgKNzk5CjgwMAo4MDEKODAyCjgwMwo4MDQKODA1CjgwNgo4MDcKODA4CjgwOQo4MTAKODExCjgxMgo4MTMKODE0CjgxNQo4MTYKODE3CjgxOAo4MTkKODIwCjgyMQo4MjIKODIzCjgyNAo4MjUKODI2CjgyNwo4MjgKODI5CjgzMAo4MzEKODMyCjgzMwo4MzQKODM1CjgzNgo4MzcKODM4CjgzOQo4NDAKODQxCjg0Mgo4NDMKODQ0Cjg0NQo4NDYKODQ3Cjg0OAo4NDkKODUwCjg1MQo4NTIKODUzCjg1NAo4NTUKODU2Cjg1Nwo4NTgKODU5Cjg2MAo4NjEKODYyCjg2Mwo4NjQKODY1Cjg2Ngo4NjcKODY4Cjg2OQo4NzAKODcxCjg3Mgo4NzMKODc0Cjg3NQo4NzYKODc3Cjg3OAo4NzkKODgwCjg4MQo4ODIKODgzCjg4NAo4ODUKODg2Cjg4Nwo4ODgKODg5Cjg5MAo4OTEKODkyCjg5Mwo4OTQKODk1Cjg5Ngo4OTcKODk4Cjg5OQo5MDAKOTAxCjkwMgo5MDMKOTA0CjkwNQo5MDYKOTA3CjkwOAo5MDkKOTEwCjkxMQo5MTIKOTEzCjkxNAo5MTUKOTE2CjkxNwo5MTgKOTE5CjkyMAo5MjEKOTIyCjkyMwo5MjQKOTI1CjkyNgo5MjcKOTI4CjkyOQo5MzAKOTMxCjkzMgo5MzMKOTM0CjkzNQo5MzYKOTM3CjkzOAo5MzkKOTQwCjk0MQo5NDIKOTQzCjk0NAo5NDUKOTQ2Cjk0Nwo5NDgKOTQ5Cjk1MAo5NTEKOTUyCjk1Mwo5NTQKOTU1Cjk1Ngo5NTcKOTU4Cjk1OQo5NjAKOTYxCjk2Mgo5NjMKOTY0Cjk2NQo5NjYKOTY3Cjk2OAo5NjkKOTcwCjk3MQo5NzIKOTczCjk3NAo5NzUKOTc2Cjk3Nwo5NzgKOTc5Cjk4MAo5ODEKOTgyCjk4Mwo5ODQKOTg1Cjk4Ngo5ODcKOTg4Cjk4OQo5OTAKOTkxCjk5Mgo5OTMKOTk0Cjk5NQo5OTYKOTk3Cjk5OAo5OTkKMTAwMAo=","mode":420,"mtime":1798785511200641258}]' as blob));
insert into attempts values (2, 'https://host.example.org:9000/c939cf0b3c610000000002', 1, null, cast('[{"name":"","sha256":"fe19778cf1ce280658154f2b9c01ffbccd825a23460141dcf3794e7a2c0eb629","size":5,"executable":false,"key":"2/0.1","content":"b29wcwo="}]' as blob));
insert into attempts values (3, 'https://host.example.org:9000/c939cf0b3c610000000003.0', 1, null, cast('[{"name":"","sha256":"87428fc522803d31065e7bce3cf03fe475096631e5e07bbd7a0fde60c4cf25c7","size":2,"executable":false,"key":"3/0.0","content":"YQo="}]' as blob));
insert into attempts values (4, 'https://host.example.org:9000/c939cf0b3c610000000003.1', 1, null, cast('[{"name":"","sha256":"0263829989b6fd954f72baaf2fc64bc2e2f01d692d4de72986ea808f6e99813f","size":2,"executable":false,"key":"4/0.0","content":"Ygo="}]' as blob));
insert into attempts values (5, 'https://host.example.org:9000/c939cf0b3c610000000004.0', 1, null, cast('[]' as blob));
insert into attempts values (6, 'https://host.example.org:9000/c939cf0b3c610000000004.1', 1, null, cast('[]' as blob));
CREATE TABLE "claims" (
   "uri" TEXT PRIMARY KEY,
   "client" TEXT NOT NULL,
   "record" BLOB NOT NULL
);
CREATE TABLE "pilots" (
   "id" TEXT PRIMARY KEY,
   "record" BLOB NOT NULL
);
CREATE TABLE "sites" (
   "name" TEXT PRIMARY KEY,
   "record" BLOB NOT NULL
);
insert into sites values ('local', cast('{"settings":"ea277207ebaee5b7","requests":[1798785510.460466],"failures":0,"paused_until":0,"problem":"","bad_nodes":{},"links":{},"refused":[]}' as blob));
CREATE TABLE "cursors" (
   "client" TEXT PRIMARY KEY,
   "number" INTEGER NOT NULL
);
insert into cursors values ('https://host.example.org:9000/c939cf0b3c61', 12);
CREATE TABLE events (id integer primary key autoincrement, uri text not null, time real not null, source text not null, event text not null, details blob not null, places blob);
insert into events values (1, '', 1798785510.117285, 'jss', 'ComponentStatus', cast('{"status":"started","jobs":0}' as blob), null);
insert into events values (2, 'https://host.example.org:9000/c939cf0b3c610000000001', 1798785510.4560025, 'agent', 'RegJob', cast('{"id":"1","executable":"/bin/sh"}' as blob), null);
insert into events values (3, 'https://host.example.org:9000/c939cf0b3c610000000001', 1798785510.4562757, 'agent', 'Match', cast('{"sites":"local"}' as blob), null);
insert into events values (4, 'https://host.example.org:9000/c939cf0b3c610000000001', 1798785510.4598107, 'jss', 'Accepted', cast('{"jss_job_id":1,"attempt":1}' as blob), null);
insert into events values (5, 'https://host.example.org:9000/c939cf0b3c610000000002', 1798785510.6843393, 'agent', 'RegJob', cast('{"id":"2","executable":"/bin/sh"}' as blob), null);
insert into events values (6, 'https://host.example.org:9000/c939cf0b3c610000000002', 1798785510.6845388, 'agent', 'Match', cast('{"sites":"local"}' as blob), null);
insert into events values (7, 'https://host.example.org:9000/c939cf0b3c610000000002', 1798785510.6868997, 'jss', 'Accepted', cast('{"jss_job_id":2,"attempt":1}' as blob), null);
insert into events values (8, 'https://host.example.org:9000/c939cf0b3c610000000003', 1798785510.9751475, 'agent', 'RegJob', cast('{"id":"3","type":"parametric","members":2}' as blob), null);
insert into events values (9, 'https://host.example.org:9000/c939cf0b3c610000000003.0', 1798785510.975359, 'agent', 'RegJob', cast('{"id":"3.0","parent":"3"}' as blob), null);
insert into events values (10, 'https://host.example.org:9000/c939cf0b3c610000000003.1', 1798785510.975359, 'agent', 'RegJob', cast('{"id":"3.1","parent":"3"}' as blob), null);
insert into events values (11, 'https://host.example.org:9000/c939cf0b3c610000000003.0', 1798785510.975359, 'agent', 'Match', cast('{"sites":"local"}' as blob), null);
insert into events values (12, 'https://host.example.org:9000/c939cf0b3c610000000003.0', 1798785510.9921272, 'jss', 'Accepted', cast('{"jss_job_id":3,"attempt":1}' as blob), null);
insert into events values (13, 'https://host.example.org:9000/c939cf0b3c610000000003.1', 1798785510.975359, 'agent', 'Match', cast('{"sites":"local"}' as blob), null);
insert into events values (14, 'https://host.example.org:9000/c939cf0b3c610000000003.1', 1798785510.9921272, 'jss', 'Accepted', cast('{"jss_job_id":4,"attempt":1}' as blob), null);
insert into events values (15, 'https://host.example.org:9000/c939cf0b3c610000000001', 1798785511.1492586, 'jss', 'Transfer', cast('{"site":"local","pilot":"m449d96cb7","cpus":1}' as blob), null);
insert into events values (16, 'https://host.example.org:9000/c939cf0b3c610000000002', 1798785511.1492586, 'jss', 'Transfer', cast('{"site":"local","pilot":"m449d96cb7","cpus":1}' as blob), null);
insert into events values (17, 'https://host.example.org:9000/c939cf0b3c610000000003.0', 1798785511.205745, 'jss', 'Transfer', cast('{"site":"local","pilot":"m449d96cb7","cpus":1}' as blob), null);
insert into events values (18, 'https://host.example.org:9000/c939cf0b3c610000000002', 1798785511.2126613, 'agent', 'Running', cast('{"sites":"local","attempt":1}' as blob), null);
insert into events values (19, 'https://host.example.org:9000/c939cf0b3c610000000001', 1798785511.2126613, 'agent', 'Running', cast('{"sites":"local","attempt":1}' as blob), null);
insert into events values (20, 'https://host.example.org:9000/c939cf0b3c610000000001', 1798785511.2126613, 'agent', 'Done', cast('{"state":"done","exit_code":0,"reason":null,"wall_time":0.011,"cpu_time":0.006,"peak_memory":12.2}' as blob), null);
insert into events values (21, 'https://host.example.org:9000/c939cf0b3c610000000003.1', 1798785511.2262897, 'jss', 'Transfer', cast('{"site":"local","pilot":"m449d96cb7","cpus":1}' as blob), null);
insert into events values (22, 'https://host.example.org:9000/c939cf0b3c610000000003.0', 1798785511.235045, 'agent', 'Running', cast('{"sites":"local","attempt":1}' as blob), null);
insert into events values (23, 'https://host.example.org:9000/c939cf0b3c610000000003.0', 1798785511.235045, 'agent', 'Done', cast('{"state":"done","exit_code":0,"reason":null,"wall_time":0.012,"cpu_time":0.002,"peak_memory":0.2}' as blob), null);
insert into events values (24, 'https://host.example.org:9000/c939cf0b3c610000000003', 1798785511.235513, 'agent', 'Running', cast('{"reason":null,"code":null}' as blob), null);
insert into events values (25, 'https://host.example.org:9000/c939cf0b3c610000000002', 1798785511.241359, 'agent', 'Done', cast('{"state":"failed","exit_code":3,"reason":"the program exited with code 3","wall_time":0.02,"cpu_time":0.002,"peak_memory":12.1,"code":"exit_code"}' as blob), null);
insert into events values (26, 'https://host.example.org:9000/c939cf0b3c610000000003.1', 1798785511.2474577, 'agent', 'Running', cast('{"sites":"local","attempt":1}' as blob), null);
insert into events values (27, 'https://host.example.org:9000/c939cf0b3c610000000003.1', 1798785511.2474577, 'agent', 'Done', cast('{"state":"done","exit_code":0,"reason":null,"wall_time":0.006,"cpu_time":0.002,"peak_memory":12.2}' as blob), null);
insert into events values (28, 'https://host.example.org:9000/c939cf0b3c610000000003', 1798785511.2478528, 'agent', 'Done', cast('{"state":"done","exit_code":0,"reason":null}' as blob), null);
insert into events values (29, 'https://host.example.org:9000/c939cf0b3c610000000004', 1798785511.3760316, 'agent', 'RegJob', cast('{"id":"4","type":"dag","members":2}' as blob), null);
insert into events values (30, 'https://host.example.org:9000/c939cf0b3c610000000004.0', 1798785511.3762493, 'agent', 'RegJob', cast('{"id":"4.A","parent":"4"}' as blob), null);
insert into events values (31, 'https://host.example.org:9000/c939cf0b3c610000000004.0', 1798785511.3762493, 'agent', 'Match', cast('{"sites":"local"}' as blob), null);
insert into events values (32, 'https://host.example.org:9000/c939cf0b3c610000000004.0', 1798785511.3800719, 'jss', 'Accepted', cast('{"jss_job_id":5,"attempt":1}' as blob), null);
insert into events values (33, 'https://host.example.org:9000/c939cf0b3c610000000004.1', 1798785511.3762493, 'agent', 'RegJob', cast('{"id":"4.B","parent":"4"}' as blob), null);
insert into events values (34, 'https://host.example.org:9000/c939cf0b3c610000000004.1', 1798785511.3762493, 'agent', 'Match', cast('{"sites":"local","after":"4.A"}' as blob), null);
insert into events values (35, 'https://host.example.org:9000/c939cf0b3c610000000004.1', 1798785511.3800719, 'jss', 'Accepted', cast('{"jss_job_id":6,"attempt":1}' as blob), null);
insert into events values (36, 'https://host.example.org:9000/c939cf0b3c610000000004.0', 1798785511.3804855, 'jss', 'Transfer', cast('{"site":"local","pilot":"m449d96cb7","cpus":1}' as blob), null);
insert into events values (37, 'https://host.example.org:9000/c939cf0b3c610000000004.1', 1798785511.3907456, 'jss', 'Abort', cast('{"jss_job_id":6,"reason":"it was sent ahead, but 4.A has not succeeded"}' as blob), null);
insert into events values (38, 'https://host.example.org:9000/c939cf0b3c610000000004.0', 1798785511.3944964, 'agent', 'Running', cast('{"sites":"local","attempt":1}' as blob), null);
insert into events values (39, 'https://host.example.org:9000/c939cf0b3c610000000004.0', 1798785511.3944964, 'agent', 'Done', cast('{"state":"failed","exit_code":1,"reason":"the program exited with code 1","wall_time":0.004,"cpu_time":0.002,"peak_memory":12.2,"code":"exit_code"}' as blob), null);
insert into events values (40, 'https://host.example.org:9000/c939cf0b3c610000000004.1', 1798785511.3944964, 'agent', 'Done', cast('{"state":"aborted","reason":"it depends on A, which did not succeed","code":"parent_failed"}' as blob), null);
insert into events values (41, 'https://host.example.org:9000/c939cf0b3c610000000004', 1798785511.3963294, 'agent', 'Done', cast('{"state":"failed","exit_code":1,"reason":"2 of 2 did not succeed; 4.A failed: the program exited with code 1","code":"members_failed"}' as blob), null);
insert into events values (42, 'https://host.example.org:9000/c939cf0b3c610000000005', 1798785511.6464906, 'agent', 'RegJob', cast('{"id":"5","executable":"/bin/echo"}' as blob), null);
insert into events values (43, 'https://host.example.org:9000/c939cf0b3c610000000006', 1798785511.936188, 'agent', 'RegJob', cast('{"id":"6","executable":"/bin/cat"}' as blob), null);
insert into events values (44, 'https://host.example.org:9000/c939cf0b3c610000000006', 1798785511.936188, 'agent', 'Hold', cast('{"reason":"held by its user","code":"held_by_user","retry_at":null}' as blob), null);
insert into events values (45, '', 1798785514.479688, 'jss', 'ComponentStatus', cast('{"status":"stopped","jobs":0}' as blob), null);
CREATE TABLE copies (id integer primary key, place text not null unique, identity text not null, uri text not null, held integer not null);
insert into copies values (1, '/home/alice/folder/large', '67d4ff71d43921d5739f387da09746f405e425b07d727e4c69d029461d1f051f', 'https://host.example.org:9000/c939cf0b3c610000000001', 1);
insert into copies values (2, '/home/alice/folder/small', '96d7fae8adb7286a419a88f78c13d35fb782d63df654b7db56f154765698b754', 'https://host.example.org:9000/c939cf0b3c610000000001', 1);
CREATE TABLE "visits" (
   "id" INTEGER PRIMARY KEY,
   "uri" TEXT NOT NULL,
   "began" REAL NOT NULL,
   "ended" REAL NOT NULL
);
CREATE TABLE runs (dispatch integer, part integer, attempt integer not null, site text not null, pilot text not null, host text not null, cpus integer not null, gpus integer not null, started real not null, ended real not null, counts integer not null, delegated integer not null, claimed real not null, used real, wall_time real, peak_memory real, outcome text, code text, exit_code integer, primary key (dispatch, part)) without rowid;
insert into runs values (1, 0, 1, 'local', 'm449d96cb7', 'host.example.org', 1, 0, 1798785511.1944802, 1798785511.2050152, 1, 0, 0.010535001754760742, 0.005632, 0.0107003840021207, 12.22265625, 'done', null, 0);
insert into runs values (2, 0, 1, 'local', 'm449d96cb7', 'host.example.org', 1, 0, 1798785511.1910605, 1798785511.2104232, 1, 0, 0.019362688064575195, 0.0017729999999999998, 0.019556869003281463, 12.09765625, 'failed', 'exit_code', 3);
insert into runs values (3, 0, 1, 'local', 'm449d96cb7', 'host.example.org', 1, 0, 1798785511.2131844, 1798785511.2249727, 1, 0, 0.011788368225097656, 0.001673, 0.01195338799880119, 0.1953125, 'done', null, 0);
insert into runs values (4, 0, 1, 'local', 'm449d96cb7', 'host.example.org', 1, 0, 1798785511.2374718, 1798785511.2431014, 1, 0, 0.005629539489746094, 0.001694, 0.005776120000518858, 12.22265625, 'done', null, 0);
insert into runs values (5, 0, 1, 'local', 'm449d96cb7', 'host.example.org', 1, 0, 1798785511.386632, 1798785511.3907456, 1, 0, 0.004113674163818359, 0.001583, 0.0042545850010355935, 12.22265625, 'failed', 'exit_code', 1);
CREATE TABLE "purged_runs" (
   "site" TEXT,
   "started" REAL,
   "ended" REAL,
   "jobs" INTEGER,
   "allocated" REAL,
   "claimed" REAL,
   "used" REAL,
   "unmeasured" REAL,
   "gpu" REAL
);
CREATE TABLE "past_pilots" (
   "number" INTEGER PRIMARY KEY,
   "id" TEXT NOT NULL,
   "site" TEXT NOT NULL,
   "kind" TEXT NOT NULL,
   "native_id" TEXT,
   "host" TEXT,
   "cpus" INTEGER NOT NULL,
   "gpus" INTEGER NOT NULL,
   "memory" INTEGER,
   "requested" REAL,
   "started" REAL,
   "ended" REAL,
   "delegates" INTEGER NOT NULL
);
insert into past_pilots values (1, 'm449d96cb7', 'local', 'local', '30681', 'host.example.org', 2, 0, 24102, 1798785510.460466, 1798785511.1361215, 1798785514.4972875, 0);
CREATE TABLE "templates" (
   "id" INTEGER PRIMARY KEY,
   "key" TEXT NOT NULL,
   "uri" TEXT NOT NULL,
   "record" BLOB NOT NULL
);
CREATE TABLE "ranges" (
   "id" INTEGER PRIMARY KEY,
   "record" BLOB NOT NULL
);
delete from sqlite_sequence;
insert into sqlite_sequence values ('events', 45);
insert into sqlite_sequence values ('outbox', 5);
CREATE INDEX "outbox_reader"
    ON "outbox" ("reader", "number");
CREATE INDEX "attempts_uri"
    ON "attempts" ("uri", "serial");
CREATE INDEX attempts_queued on attempts (id) where record is not null;
CREATE INDEX "events_uri"
    ON "events" ("uri");
CREATE INDEX "copies_uri"
    ON "copies" ("uri");
CREATE INDEX "visits_uri"
    ON "visits" ("uri");
commit;
