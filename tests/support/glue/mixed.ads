# Plain ClassAds.
[ Name = "alpha"; TotalCPUs = 8; FreeCPUs = 4; Note = "a ] in a string"; Requirements = other.Project != "x" ]
[
  GlueCEUniqueID = "beta";
  GlueCEInfoTotalCPUs = 16;
  GlueCEStateFreeCPUs = 2;
  Disks = { [ Size = 1 ], [ Size = 2 ] };
]
