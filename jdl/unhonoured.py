"""Attributes of EDG, gLite, CREAM, CrossBroker and DIRAC that Muster knows, and that a job can run without."""

from typing import Final

TEXTS: Final = """
    BatchSystem CertificateSubject ce_id DataCatalog DataCatalogType Delegation_ID DSUpload
    GPUModel HLRLocation InputSandboxPath JobProvenance LB_sequence_code LBAddress ListenerHost ListenerPipeName
    lrms_type MwVersion NodeName node_type OutputSandboxPath PerusalFilesDestURI
    PerusalListFileURI ReplicaCatalog SignificantAttributes StorageIndex UserContact VOMS_FQAN
    WMPInputSandboxBaseURI ZippedISB

    InteractiveAgent InteractiveAgentArguments

    DIRACSetup GridCE GridRequiredCEs InputDataModule InputDataPolicy JobGroup JobSplitType LogLevel Owner
    OwnerDN OwnerGroup OwnerName PilotType Platform SubmitPools SystemConfig Tags
"""
"""Their values may be bare words."""

VALUES: Final = """
    AllowZippedISB CERequirements CurrentStep EnableWMSFeedback ExpiryTime fuzzy_factor FuzzyRank JobState JobSteps
    ListenerPort PerusalFileEnable PerusalTimeInterval ShortDeadlineJob
    UserTags

    JobID JobRequirements MaxNumberOfProcessors
"""
