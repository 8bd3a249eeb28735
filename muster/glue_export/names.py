"""The attributes of GLUE 1.3, each with the one that says the same in a class of GLUE 2."""

from typing import Final

RULES: Final = "GlueCEAccessControlBaseRule"
SOFTWARE: Final = "GlueHostApplicationSoftwareRunTimeEnvironment"
SHARE: Final = {
    "GlueCEName": "MappingQueue",
    "GlueCEPolicyMaxTotalJobs": "MaxTotalJobs",
    "GlueCEPolicyMaxRunningJobs": "MaxRunningJobs",
    "GlueCEPolicyMaxWaitingJobs": "MaxWaitingJobs",
    "GlueCEPolicyMaxSlotsPerJob": "MaxSlotsPerJob",
    "GlueCEInfoDefaultSE": "DefaultStorageService",
    "GlueCEPolicyPreemption": "Preemption",
    "GlueCEStateTotalJobs": "TotalJobs",
    "GlueCEStateRunningJobs": "RunningJobs",
    "GlueCEStateWaitingJobs": "WaitingJobs",
    "GlueCEStateEstimatedResponseTime": "EstimatedAverageWaitingTime",
    "GlueCEStateWorstResponseTime": "EstimatedWorstWaitingTime",
    "GlueCEStateFreeJobSlots": "FreeSlots",
    "GlueCEStateFreeCPUs": "FreeSlots",
}
MINUTES: Final = {"GlueCEPolicyMaxWallClockTime": "MaxWallTime", "GlueCEPolicyMaxCPUTime": "MaxCPUTime"}
"""These belong to a share too, but GLUE 2 has them in seconds."""
MANAGER: Final = {
    "GlueCEInfoLRMSType": "ProductName",
    "GlueCEInfoLRMSVersion": "ProductVersion",
    "GlueCEInfoTotalCPUs": "TotalLogicalCPUs",
    "GlueCEInfoApplicationDir": "ApplicationDir",
}
HOST: Final = {
    "GlueSubClusterName": "Name",
    "GlueHostArchitecturePlatformType": "Platform",
    "GlueHostArchitectureSMPSize": "LogicalCPUs",
    "GlueHostProcessorVendor": "CPUVendor",
    "GlueHostProcessorModel": "CPUModel",
    "GlueHostProcessorClockSpeed": "CPUClockSpeed",
    "GlueHostMainMemoryRAMSize": "MainMemorySize",
    "GlueHostMainMemoryVirtualSize": "VirtualMemorySize",
    "GlueHostOperatingSystemName": "OSName",
    "GlueHostOperatingSystemRelease": "OSVersion",
    "GlueHostNetworkAdapterInboundIP": "ConnectivityIn",
    "GlueHostNetworkAdapterOutboundIP": "ConnectivityOut",
}
